"""Input past a limit is refused before it is held in memory, or worked through."""

import tracemalloc
import zipfile

import numpy as np
import pytest

import ckjit
from ckjit.manifest import entries
from ckjit.storage import bundle

MIB = 2**20
KERNEL = f"kernels/cpu/00/{'0' * 32}-0.ckjit"
TUNING = f"tuning/cpu/gemm/1/{'0' * 32}.json"


def assert_refused_lightly(function, message, most=40 * MIB):
    tracemalloc.start()
    try:
        with pytest.raises(ckjit.Error, match=message) as raised:
            function()
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()
    assert len(str(raised.value)) < 2500


@pytest.mark.parametrize(
    "entry",
    [
        {"m": "1..20000", "n": list(range(1, 1001)), "k": list(range(1, 1001))},
        {"m": "1..20000", "n": list(range(1, 401)), "k": list(range(1, 401))},
        {"m": "1..3", "n": list(range(1, 701)), "k": list(range(1, 701))},
    ],
    ids=["landmarks", "fewer landmarks", "walked"],
)
def test_f7_calls_are_counted_without_going_through_them(entry, monkeypatch):
    monkeypatch.setattr(entries.Entry, "_combinations", None)
    with pytest.raises(ckjit.Error, match="multiplies out to over 1,000,000"):
        ckjit.warm({"gemm": [{"dtype": "fp16", **entry}]}, "gfx942", dry_run=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda: ckjit.warm({"template": [{"file": "/dev/zero"}]}, "cpu"),
        lambda: ckjit.Template.from_file("/dev/zero"),
        lambda: ckjit.warm("/dev/zero", "cpu"),
    ],
    ids=["a manifest's template", "a template", "a manifest"],
)
def test_f7_a_file_with_no_end(function):
    assert_refused_lightly(function, "limit")


@pytest.mark.parametrize(
    ("member", "byte", "message"),
    [
        (bundle.MANIFEST, b"\n", "1,000,000 lines"),
        (bundle.MANIFEST, b" ", "a line over the limit"),
        (bundle.HEADING, b" ", "over its limit"),
        (TUNING, b" ", "over its limit"),
        (KERNEL, b"\0", "not a ckjit entry"),
    ],
)
def test_f7_a_small_bundle_that_unpacks_to_much(tmp_path, empty_cache, member, byte, message):
    members = {bundle.HEADING: b'{"format": "ckjit-bundle", "version": 1}', bundle.MANIFEST: b""}
    with (path := tmp_path / "bundle").open("w+b") as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.comment = bytes(64)
            for name, data in (members | {member: byte * 70 * MIB}).items():
                archive.writestr(name, data)
        file.write(bundle._checksum(file))
    assert_refused_lightly(lambda: ckjit.cache.import_bundle(path), message)
    if member == bundle.MANIFEST:
        assert_refused_lightly(lambda: ckjit.warm(path, "cpu"), message)


def test_f7_very_many_kernels():
    source = "".join(f"__global__ void k{number}() {{}}\n" for number in range(10_001))
    assert_refused_lightly(lambda: ckjit.Template(source), "limit of 10,000")
    assert_refused_lightly(lambda: ckjit.Template(source.partition("\n")[2]), "name one of")
    assert_refused_lightly(lambda: ckjit.Template("__global__ " * 50_000), "limit of 10,000")


@pytest.mark.parametrize("text", ["x" * 900_000, "x " * 450_000, "x\n" * 450_000], ids=range(3))
def test_f7_long_text_is_not_echoed(text):
    x = np.ones((2, 2), np.float32)
    for function in (
        lambda: ckjit.warm({"reduce": [{"dtype": text, "shape": [1]}]}, "cpu"),
        lambda: ckjit.warm({text: [{}]}, "cpu"),
        lambda: ckjit.gemm(x, x, activation=text),
        lambda: ckjit.reduce(x, instance=text),
        lambda: ckjit.tensor(x, device=text),
        lambda: ckjit.cache.prune(text),
    ):
        assert_refused_lightly(function, "x")
