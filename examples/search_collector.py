"""A collector that can count one prefix at a time, and lets the service say which. By REST.

    python examples/search_collector.py http://127.0.0.1:8080

`measure` is simulated: replace it with a read of a switch counter or a capture filter.
"""

import os
import random
import sys
import time
from ipaddress import ip_network

import httpx

NETWORK = ip_network("198.18.4.0/22")
ERRATIC_HOST = ip_network("198.18.6.77/32")


def measure(prefix, erratic=True):
    """One sample. The erratic host leaves the mean alone, and triples the spread."""
    return random.gauss(100, 30 if erratic and ERRATIC_HOST.subnet_of(prefix) else 10)


def post(client, path, body):
    """Posting a step again is harmless, so a lost answer is simply asked for again."""
    for pause in (1, 2, 4, None):
        try:
            answer = client.post(path, json=body)
            break
        except httpx.TransportError as error:
            if pause is None:
                sys.exit(f"{client.base_url}: {error}")
            time.sleep(pause)
    if answer.is_error:
        sys.exit(answer.text)
    return answer.json()


def main(url="http://127.0.0.1:8080"):
    token = os.environ.get("PREFIXHUNTER_INGEST_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=url, headers=headers) as client:
        # All prefixes look alike here. Real ones need a past for each length, or each their own.
        baseline = {"*": [measure(NETWORK, erratic=False) for _ in range(2000)]}
        opening = {"prefix": str(NETWORK), "baseline": baseline, "collector": "the example"}
        state = post(client, "/v1/searches", opening | {"seed": random.getrandbits(32)})
        while probe := state["probe"]:
            values = [measure(ip_network(probe["prefix"])) for _ in range(probe["count"])]
            answer = {"step": state["step"], "values": values}
            state = post(client, f"/v1/searches/{state['id']}/samples", answer)
    # The session is left to expire: its alarm stays open for as long as it does.
    print(f"found {', '.join(state['found']) or 'nothing'} in {state['samples']} samples")


if __name__ == "__main__":
    main(*sys.argv[1:])
