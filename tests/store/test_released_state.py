"""A state folder as format 1 was first written must open, whole, in every later version.

The archive holds 420 s of synthetic traffic, a flood that ended and one that is still open.
"""

import tarfile
from pathlib import Path


def test_format_1_opens_whole(serve, tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    live = serve(networks="198.18.0.0/24", clock="event")
    status = live.http.get("/v1/status").json()
    assert (status["learning_progress"], status["notices"]) == (1, [])
    still_open, ended = live.http.get("/v1/detections?min_severity=warning").json()["detections"]
    assert (still_open["prefix"], still_open["ended_at"]) == ("198.18.0.9/32", None)
    assert (ended["prefix"], ended["end_reason"]) == ("198.18.0.7/32", "subsided")
    assert live.http.get(f"/v1/detections/{ended['id']}/history").json()["flows"]
    usual = live.http.get("/v1/prefixes/198.18.0.0/24").json()["traffic"]["in"]["expected"]
    assert usual["packets_per_second"] > 0
