"""Records that no network could have carried. One of them would be a critical alarm.

The readers' kernels expand `is_implausible` in place: after editing it, delete their cache.
"""

from prefixhunter.flows.batch import Table
from prefixhunter.kernel import inlined

MAX_PACKET_BYTES = 1 << 19  # Linux hosts with BIG TCP count merged packets of up to 512 KiB
MAX_EMPTY_PACKETS = 1000  # firewalls count payload only, so a few packets may carry no bytes
MAX_BITS_PER_SECOND = 1e14  # this and the next: above the largest floods on record, in one record
MAX_PACKETS_PER_SECOND = 5e10


@inlined
def is_implausible(row: Table) -> bool:
    """Whether a RECORD implies an impossible packet size or rate. A count of 0 is unknown."""
    packets, octets = float(row["packets"]), float(row["bytes"])
    seconds = row["end"] - row["start"]
    seconds = seconds if seconds > 1 else 1.0
    return bool(
        ((packets > 0) & (octets > packets * MAX_PACKET_BYTES))
        | ((octets > 0) & (packets > octets + MAX_EMPTY_PACKETS))
        | (octets * row["sampling_rate"] * 8 > MAX_BITS_PER_SECOND * seconds)
        | (packets * row["sampling_rate"] > MAX_PACKETS_PER_SECOND * seconds)
    )
