"""Invented answers that illustrate the schema. Being real models, they cannot drift from it."""

from prefixhunter.detect.detection import Detection
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.views import Suspect

DETECTION = Detection.model_validate(
    {
        "id": "9f3c2a71b04e",
        "prefix": "198.18.4.0/22",
        "network": "198.18.0.0/16",
        "direction": "in",
        "kind": "surge",
        "severity": "critical",
        "vectors": ["ntp_reflection"],
        "started_at": "2026-01-01T11:20:45Z",
        "detected_at": "2026-01-01T11:20:45.300Z",
        "observed": {"bits_per_second": 3.7e9, "packets_per_second": 1e6, "flows_per_second": 9800},
        "expected": {"bits_per_second": 2.1e4, "packets_per_second": 29, "flows_per_second": 0.3},
        "summary": "NTP reflection to 198.18.4.0/22 at 3.7 Gb/s, where 21 kb/s is usual.",
        "evidence": {
            "peers": 4100,
            "top_remote_ports": [{"name": "123", "share": 1}],
            "walk": [
                {"prefix": "198.18.0.0/21", "move": "start", "distance": 1, "share": 1},
                {"prefix": "198.18.4.0/22", "move": "stop", "distance": 1, "share": 0.99},
            ],
        },
    }
)

EXAMPLES = (
    DETECTION,
    Suspect(state="detected", prefix=DETECTION.prefix, detection=DETECTION),
    Expectation.model_validate(
        {
            "id": "5be1c09a77d2",
            "prefix": "198.18.4.0/24",
            "direction": "in",
            "vector": "quic",
            "max_bits_per_second": 5e9,
            "expires_at": "2035-01-01T06:00:00Z",
            "who": "noc",
            "why": "planned load test",
        }
    ),
)
