import errno
import hashlib
import os
import shutil
import zipfile

import numpy as np
import pytest

import ckjit
from ckjit.launch import winners
from ckjit.ops.catalogue import spec_of_call
from ckjit.storage import bundle
from tests.support import FP16, files_in, require_compiler, snapshot

X = np.ones((9, 70), FP16)
REDUCE = {"reduce": {"dtype": "fp16", "shape": [9, 70]}}
OWN = {"template": {"source": "__global__ void set(int* out) { *out = 1; }"}}


def tuned_to(algorithm):
    call = spec_of_call(ckjit.reduce, (X,), {}, None)
    winners.remember(
        call, next(it for it in call.instances() if it.algorithm == algorithm), 1e-3, 2e-3
    )


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A cache for two architectures, with a tuning result, and its bundle."""
    require_compiler("gfx942")
    folder = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CKJIT_CACHE_DIR", str(folder / "cache"))
        tuned_to("blockwise")
        assert ckjit.warm([REDUCE, OWN], ["cpu", "gfx942"], general=False).compiled == 5
        assert ckjit.cache.export_bundle(folder / "all") == (5, 1, 3)
    return folder


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_an_imported_cache_serves_frozen_with_its_tuning(
    built, empty_cache, new_process, run, monkeypatch
):
    assert run(f"cache import {built}/all")[1].startswith("imported 5 kernels, 1 tuning results")
    before = snapshot(empty_cache)
    ckjit.cache.import_bundle(built / "all")
    assert (snapshot(empty_cache), ckjit.cache.verify()) == (before, [])
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    assert ckjit.reduce(X) == 630
    assert ckjit.benchmark(ckjit.reduce, X).instance.algorithm == "blockwise"


def test_the_same_kernels_give_the_same_bundle(built, empty_cache, tmp_path, monkeypatch):
    shutil.copytree(built / "cache" / "tuning", empty_cache / "tuning")
    ckjit.warm([OWN, REDUCE], ["gfx942", "cpu"], general=False)
    ckjit.cache.export_bundle(tmp_path / "built again")
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "imported"))
    ckjit.cache.import_bundle(built / "all")
    ckjit.cache.export_bundle(tmp_path / "passed on")
    for name in ("built again", "passed on"):
        assert (tmp_path / name).read_bytes() == (built / "all").read_bytes()


@pytest.mark.parametrize(
    ("filters", "counts"),
    [
        ({"arch": "gfx942"}, (2, 0, 2)),
        ({"op": ckjit.reduce}, (3, 1, 2)),
        ({"op": "template", "arch": ["cpu"]}, (1, 0, 1)),
        ({"manifest": REDUCE}, (3, 1, 2)),
        ({"manifest": OWN, "arch": "gfx942"}, (1, 0, 1)),
    ],
)
def test_filters(built, empty_cache, monkeypatch, tmp_path, filters, counts):
    monkeypatch.setenv("CKJIT_CACHE_PATH", str(built / "cache"))
    assert ckjit.cache.export_bundle(tmp_path / "some", **filters) == counts
    assert ckjit.cache.import_bundle(tmp_path / "some") == counts


def test_an_export_says_what_it_lacks(built, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(built / "cache"))
    (path := tmp_path / "bundle").write_text("earlier")
    with pytest.raises(ValueError, match="nothing of that kind"):
        ckjit.cache.export_bundle(path, arch="gfx1100")
    for place in (path, tmp_path, tmp_path / "absent" / "bundle"):
        with pytest.raises(ckjit.CacheError, match="cannot write"):
            ckjit.cache.export_bundle(place)
    assert path.read_text() == "earlier"
    path.write_text("")
    ckjit.cache.export_bundle(path, manifest=[OWN, {"rmsnorm": REDUCE["reduce"]}], arch="cpu")
    assert "lacks 1 kernels that the manifest needs for cpu, such as rmsnorm" in caplog.text
    assert files_in(tmp_path) == [path]


def test_a_bundle_is_warmed_again_from_its_own_manifest(built, empty_cache):
    wanted = {
        each.hash
        for each in ckjit.warm(
            built / "all", ["cpu", "gfx942"], dry_run=True, general=False
        ).kernels
    }
    held = {name.split("/")[-1][:32] for name in contents(built / "all") if name.endswith(".ckjit")}
    assert held <= wanted


def resealed(members, path, claimed=None):
    """A bundle with a sound checksum, whatever it holds."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = bytes(64)
        for name, data in members.items():
            archive.writestr(name, data)
        if claimed is not None:
            archive.infolist()[-1].file_size = claimed
    data = path.read_bytes()[:-64]
    path.write_bytes(data + hashlib.sha256(data).hexdigest().encode())


def last_kernel(members):
    return [name for name in members if name.endswith(".ckjit")][-1]


SPOILT = {
    "names a path outside": (lambda it: it | {"../outside": b"x"}, "no place in a cache"),
    "names an absolute path": (lambda it: it | {"/tmp/outside": b"x"}, "no place in a cache"),
    "climbs out of a folder": (lambda it: it | {"kernels/cpu/../../../x.ckjit": b""}, "no place"),
    "has a damaged kernel": (
        lambda it: it | {last_kernel(it): it[last_kernel(it)][:-1]},
        "as long",
    ),
    "has a kernel in another's place": (
        lambda it: it | {last_kernel(it).replace("gfx942", "gfx90a"): it[last_kernel(it)]},
        "holds another kernel",
    ),
    "has an altered tuning result": (
        lambda it: {
            name: data.replace(b'"seconds": 0', b'"seconds": 1') for name, data in it.items()
        },
        "checksum does not match",
    ),
    "has a bad manifest": (lambda it: it | {"manifest.jsonl": b"{"}, "its manifest"),
    "has no heading": (lambda it: dict(list(it.items())[1:]), "bundle.json"),
    "is of a later version": (
        lambda it: it | {"bundle.json": b'{"format": "ckjit-bundle", "version": 2}'},
        "upgrade ckjit",
    ),
}


@pytest.fixture
def assert_refused(empty_cache, tmp_path):
    def check(message):
        before = snapshot(tmp_path)
        with pytest.raises(ValueError, match=message):
            ckjit.cache.import_bundle(tmp_path / "bad")
        assert snapshot(tmp_path) == before

    return check


@pytest.mark.parametrize("how", SPOILT)
def test_c13_a_bundle_that(built, tmp_path, assert_refused, how):
    spoil, message = SPOILT[how]
    resealed(spoil(contents(built / "all")), tmp_path / "bad")
    assert_refused(message)


def test_c13_a_bundle_that_is_cut_short_or_altered_anywhere(built, tmp_path, assert_refused):
    data = (built / "all").read_bytes()
    for at in [0, 3, 10, *range(40, len(data), len(data) // 30), len(data) - 70, len(data) - 1]:
        for bad in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            (tmp_path / "bad").write_bytes(bad)
            assert_refused("not a sound ckjit bundle")


def test_c13_a_bundle_past_a_limit(built, tmp_path, assert_refused, monkeypatch):
    members = contents(built / "all")
    resealed(members, tmp_path / "bad", claimed=2**30)
    assert_refused("unpacks past a bundle's limits")
    resealed(
        members | {"kernels/cpu/00/" + "0" * 32 + "-0.ckjit": bytes(2**24)}, tmp_path / "bad", 9
    )
    assert_refused("not a sound ckjit bundle")
    os.truncate(tmp_path / "bad", 2**40)
    assert_refused("limit of 4.0 GiB")
    resealed(members, tmp_path / "bad")
    monkeypatch.setattr(bundle, "MAX_MEMBERS", 2)
    assert_refused("limit of 2 files")


def test_an_import_that_cannot_finish_adds_nothing(built, empty_cache, monkeypatch):
    syncs = iter(range(3))

    def full(_):
        if next(syncs, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk, pytest.raises(ckjit.CacheError, match="No space left"):
        disk.setattr(os, "fsync", full)
        ckjit.cache.import_bundle(built / "all")
    monkeypatch.setenv("CKJIT_CACHE_MAX_SIZE", "10 kB")
    with pytest.raises(ckjit.CacheError, match="raise CKJIT_CACHE_MAX_SIZE"):
        ckjit.cache.import_bundle(built / "all")
    assert files_in(empty_cache) == []
