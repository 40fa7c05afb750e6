"""Coverage-guided fuzzing of the text and table readers, with Numba's bounds checks on.

    pip install atheris
    python -m benchmarks.fuzz_text CORPUS_DIR -max_total_time=600

Each input goes through the compiled kernels, whole and in pieces. Only UnreadableInput may come
out, and every record must be valid. Atheris cannot see inside compiled code, so the kernels'
Python source also runs on short texts, only to tell it which branches they reach.
"""

import gzip
import json
import os
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from types import FunctionType

import atheris

CACHE = tempfile.TemporaryDirectory()  # cached kernels have no bounds checks
os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=CACHE.name)

import numpy as np  # noqa: E402

from benchmarks.formats import native_bodies  # noqa: E402
from prefixhunter.flows.batch import UnreadableInput  # noqa: E402
from prefixhunter.flows.plausible import is_implausible  # noqa: E402
from prefixhunter.flows.text import (  # noqa: E402
    bombs,
    columns,
    delimited,
    parse,
    reader,
    sheet,
    tables,
    words,
)  # fmt: skip
from prefixhunter.flows.text.packed import to_arrow  # noqa: E402
from prefixhunter.flows.text.settings import InputSettings  # noqa: E402
from tests.flows.text.collectors import COLLECTORS, written_by  # noqa: E402
from tests.flows.text.reading import FLOWS  # noqa: E402

SETTINGS = InputSettings(time_zone="Europe/Prague", max_decompressed_bytes=1 << 20)
GUIDED_BYTES = 400
guiding = False


def interpreted(kernel):
    """An instrumented copy of a kernel's source, which calls such copies of its pieces."""
    source = kernel.py_func
    scope = dict(source.__globals__)
    for name in source.__code__.co_names:
        if hasattr(scope.get(name), "py_func"):
            scope[name] = interpreted(scope[name])
    return atheris.instrument_func(FunctionType(source.__code__, scope))


def shadow(module, name):
    compiled = getattr(module, name)
    guide = interpreted(compiled)

    def both(*args):
        if guiding:
            with suppress(OverflowError):  # Python's integers do not wrap
                guide(*(arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args))
        return compiled(*args)

    setattr(module, name, both)


def instrument(owner):
    for value in vars(owner).values():
        if getattr(value, "__module__", "").startswith("prefixhunter.flows.text"):
            value = getattr(value, "__wrapped__", value) if not hasattr(value, "py_func") else None
            if isinstance(value, type):
                instrument(value)
            elif isinstance(value, FunctionType) and value not in instrumented:
                instrumented.add(atheris.instrument_func(value))


instrumented = set()


def check(parsed):
    rows = parsed.batch.rows
    assert (rows["exporter"] < len(parsed.batch.exporters)).all()
    assert (rows["sampling_rate"] >= 1).all() and (rows["flows"] >= 1).all()
    assert not any(map(is_implausible.py_func, rows))
    assert not ((rows["end"] < rows["start"]) | (rows["end"] > 7.3e9)).any()
    assert bool(parsed.errors) == bool(parsed.rejected)
    json.dumps(parsed.errors, ensure_ascii=False).encode()


def one_input(data):
    global guiding
    guiding = len(data) <= GUIDED_BYTES
    with suppress(UnreadableInput):
        check(parse.parse_body(data, SETTINGS))
    guiding, cut = False, sum(data[-2:]) % (len(data) + 1)
    with suppress(UnreadableInput):
        for parsed in reader.read_text([data[:cut], data[cut:]], SETTINGS):
            check(parsed)


def main():
    warnings.simplefilter("ignore")
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = [*native_bodies(FLOWS[:2]).values(), *(written_by(n, FLOWS[1:2]) for n in COLLECTORS)]
    seeds += [gzip.compress(seeds[0]), to_arrow(parse.parse_body(seeds[0], SETTINGS).batch)]
    seeds.append(b'dst_addr;bytes;end\n"::ffff:1.2.3.4";1.234,0;2024-02-29T01:02:03.5+01:00\n')
    for number, seed in enumerate(seeds):
        parse.parse_body(seed, SETTINGS)
        (corpus / f"seed-{number}").write_bytes(seed)
    with suppress(IndexError):
        size = np.zeros(1, np.int32)
        reader.scan_lines(
            np.frombuffer(b"a", "u1"), 0, True, 44, size + 9, size[None, None], size[None], 0, 0
        )
        sys.exit("bounds are not being checked")
    for module in (bombs, columns, delimited, parse, reader, sheet, tables, words):
        instrument(module)
    for module, name in (
        *((reader, "scan_objects"), (reader, "scan_lines")),
        *((sheet, "read_cells"), (sheet, "_assemble")),
    ):
        shadow(module, name)
    limits = ["-timeout=20", "-rss_limit_mb=1500", f"-artifact_prefix={corpus}-"]
    atheris.Setup([*sys.argv, *limits], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
