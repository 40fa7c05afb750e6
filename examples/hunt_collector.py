"""A collector that can watch one port at a time, and lets the service say which. By WebSocket.

    python examples/hunt_collector.py http://127.0.0.1:8080

`measure` is simulated: replace it with the peak rate of a port's counter, polled quickly.
"""

import json
import os
import random
import sys
from collections import Counter

from websockets.sync.client import connect

PORTS = [f"switch1:eth{number}" for number in range(20)]
BIGGEST, WILDEST = PORTS[0], PORTS[7]
STEPS = 3000


def measure(port):
    """A peak in Mb/s. The wild port is usually the smallest."""
    if port == WILDEST:
        return 20 * random.paretovariate(1.2)
    return random.lognormvariate(0, 0.1) * (500 if port == BIGGEST else 50)


def exchange(socket, message):
    socket.send(json.dumps(message))
    state = json.loads(socket.recv())
    if "detail" in state:
        sys.exit(state["detail"])
    return state


def main(url="http://127.0.0.1:8080"):
    token = os.environ.get("PREFIXHUNTER_INGEST_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    watched = Counter()
    with connect(url.replace("http", "ws", 1) + "/v1/hunts", additional_headers=headers) as socket:
        opening = {"sources": PORTS, "unit": "Mb/s", "collector": "the example"}
        state = exchange(socket, opening | {"seed": random.getrandbits(32)})
        for _ in range(STEPS):
            watched.update(state["probe"])
            values = [measure(port) for port in state["probe"]]
            state = exchange(socket, {"step": state["step"], "values": values})
    for port, count in watched.most_common(3):
        print(f"{port} was watched {count / STEPS:.0%} of the time")
    print(f"{len(state['detections'])} bursts were reported")


if __name__ == "__main__":
    main(*sys.argv[1:])
