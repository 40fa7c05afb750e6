"""CPU time of the UDP thread alone, for each record received and decoded, over loopback.

python -m benchmarks.receiving
"""

import argparse
import multiprocessing
import time

from benchmarks.speed.sender import Sender
from benchmarks.speed.workloads import realistic
from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.sources.udp import UdpListener

PROTOCOLS = ("netflow5", "netflow9", "ipfix", "sflow")


def measure(protocol, exporters, rate, seconds):
    """Nanoseconds for each record, and the datagrams that the kernel dropped."""
    marks = []
    listener = UdpListener(
        [("127.0.0.1", 0)],
        Decoder(WireSettings()),
        lambda batch: marks.append((time.thread_time(), len(batch))),
    )
    listener.start()
    batch = realistic(16, exporters).select(slice(200_000))
    sender = Sender(batch, protocol, listener.addresses[0][1])
    process = multiprocessing.get_context("fork").Process(target=sender.send, args=(rate, seconds))
    process.start()
    process.join()
    drops = listener.health()[0].kernel_drops
    listener.stop()
    steady = marks[len(marks) // 4 :]
    return 1e9 * (steady[-1][0] - steady[0][0]) / sum(size for _, size in steady[1:]), drops


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=200_000, help="records a second")
    parser.add_argument("--seconds", type=float, default=4)
    args = parser.parse_args()
    print("protocol  exporters  ns/record  kernel drops")
    for exporters in (1, 200):
        for protocol in PROTOCOLS:
            cost, drops = measure(protocol, exporters, args.rate, args.seconds)
            print(f"{protocol:9} {exporters:9} {cost:10.1f} {drops:13}")


if __name__ == "__main__":
    main()
