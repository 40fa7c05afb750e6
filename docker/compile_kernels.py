"""Fill Numba's cache while the image is built, by running the demo and using each way in."""

import re
import subprocess
import time

import httpx

DEMO = ["prefixhunter", "demo", "--listen", "127.0.0.1:0", "--udp", "127.0.0.1:0"]
PATIENCE_SECONDS = 600


def generate(*arguments: str) -> bytes:
    command = ["prefixhunter", "generate", "--duration", "1", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def exercise(service: httpx.Client) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while service.get("/v1/suspect").json()["state"] != "detected":
        if time.monotonic() > deadline:
            raise SystemExit("the demo detected nothing")
        time.sleep(1)
    [udp] = service.get("/v1/status").json()["udp"]
    for protocol in ("netflow5", "netflow9", "ipfix", "sflow"):
        generate("--to", f"udp://{udp}", "--format", protocol)
    generate("--to", str(service.base_url))
    service.post("/v1/flows", content=generate("--live", "--format", "csv")).raise_for_status()
    for path in ("/v1/prefixes/198.18.0.0/16", "/v1/bursts", "/metrics"):
        service.get(path).raise_for_status()


with subprocess.Popen(DEMO, stdout=subprocess.PIPE, text=True) as demo:
    try:
        url = next(found[0] for line in demo.stdout if (found := re.search(r"http://\S+", line)))
        exercise(httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False))
    finally:
        demo.terminate()
