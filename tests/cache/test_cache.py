import os
import stat

import pytest

import ckjit
from ckjit.jit import compilers
from ckjit.storage import entry as entry_format
from tests.support import files_in, run_script, snapshot, unseen_source

CALLS = """
import numpy as np, ckjit
a = np.ones((64, 64), "f2")
assert (ckjit.gemm(a, a.T) == 64).all() and (ckjit.reduce(a, "sum", 1) == 64).all()
ckjit.gemm(a, a.T)
stats = ckjit.cache.stats()
print(stats.compiles, stats.disk_hits, stats.memory_hits)
"""


@pytest.fixture
def kernel(empty_cache):
    return ckjit.Template(unseen_source()).specialize()


@pytest.mark.two_cards
def test_a_second_process_compiles_nothing(device, empty_cache):
    if device.is_simulated and device.target.name == "gfx950":
        pytest.skip("only the tests' own process builds gfx950, with clang")
    assert run_script(CALLS).stdout == "2 0 1\n"
    assert run_script(CALLS).stdout == "0 2 1\n"


@pytest.mark.hardware
def test_200_values_of_m(device, empty_cache):
    script = """
    import numpy as np, ckjit
    b = np.ones((256, 512), "f2").T
    for m in range(1, 201):
        assert (ckjit.gemm(np.ones((m, 512), "f2"), b) == 512).all()
    print(ckjit.cache.stats().compiles)
    """
    assert 1 <= int(run_script(script).stdout) <= 10


def test_an_entry_explains_itself(empty_cache):
    source = unseen_source("*out = VALUE;")
    compiled = ckjit.Template(source).specialize(VALUE=17).compile("cpu")
    (listed,) = ckjit.cache.entries()
    assert entry_format.decode(listed.path.read_bytes()) == compiled
    assert (listed.id, listed.arch, listed.parameters) == ("set<VALUE=17>", "cpu", {"VALUE": "17"})
    assert "*out = 17;" in compiled.sources["template.hip"]
    assert "arch/cpu.h" in compiled.sources


def test_the_default_folder_is_private(kernel, tmp_path, monkeypatch):
    monkeypatch.delenv("CKJIT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    kernel.compile("cpu")
    assert stat.S_IMODE((tmp_path / "xdg" / "ckjit").stat().st_mode) == 0o700
    assert len(files_in(tmp_path / "xdg" / "ckjit")) == 1


def test_a_read_only_layer_serves_a_frozen_machine_with_no_compiler(empty_cache, tmp_path):
    run_script(CALLS)
    before = snapshot(empty_cache)
    layers = {"CKJIT_CACHE_DIR": tmp_path / "own", "CKJIT_CACHE_PATH": f"/absent:{empty_cache}"}
    assert run_script(CALLS, **layers).stdout == "0 2 1\n"
    assert run_script(CALLS, **layers, CKJIT_FROZEN=1, PATH=tmp_path, CXX=None).stdout == "0 2 1\n"
    assert not (tmp_path / "own").exists()
    assert snapshot(empty_cache) == before


def test_a_frozen_miss(kernel, empty_cache, monkeypatch):
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    with pytest.raises(ckjit.CacheMiss, match="set for cpu"):
        kernel.compile("cpu")
    assert not empty_cache.exists()
    monkeypatch.setenv("CKJIT_FROZEN", "maybe")
    with pytest.raises(ValueError, match="CKJIT_FROZEN is 'maybe'"):
        kernel.compile("cpu")


def test_a_folder_that_anyone_can_write_to_is_not_trusted(
    kernel, empty_cache, new_process, monkeypatch, caplog
):
    kernel.compile("cpu")
    (entry,) = files_in(empty_cache)
    for place in (empty_cache, entry.parent, entry):
        place.chmod((mode := place.stat().st_mode) | 0o002)
        new_process()
        with monkeypatch.context() as frozen, pytest.raises(ckjit.CacheMiss):
            frozen.setenv("CKJIT_FROZEN", "1")
            kernel.compile("cpu")
        assert f"any user can write to {place}" in caplog.text
        assert len(ckjit.cache.verify()) == 1
        place.chmod(mode)

    empty_cache.chmod(0o1777)
    before = snapshot(empty_cache)
    ckjit.Template(unseen_source()).specialize().compile("cpu")
    assert snapshot(empty_cache) == before
    with pytest.raises(ckjit.CacheError, match="CKJIT_CACHE_TRUST"):
        ckjit.warm({"template": {"source": unseen_source()}})
    monkeypatch.setenv("CKJIT_CACHE_TRUST", "1")
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    assert kernel.compile("cpu").code


@pytest.mark.parametrize("umask", [0o077, 0o000])
def test_a_named_folder_can_be_read_by_all_and_written_by_few(tmp_path, monkeypatch, umask):
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "new" / "cache"))
    before = os.umask(umask)
    try:
        ckjit.warm({"template": {"source": unseen_source()}})
    finally:
        os.umask(before)
    modes = {(path.is_dir(), path.stat().st_mode & 0o007) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o5), (False, 0o4)}


def test_the_logger_says_why_each_compile_happens(empty_cache, new_process, monkeypatch, caplog):
    caplog.set_level("INFO", "ckjit")

    def why(source, **keywords):
        new_process()
        caplog.clear()
        ckjit.Template(source, **keywords).specialize().compile("cpu")
        return caplog.messages[-1].removeprefix("ckjit: compiling set for cpu, since ")

    assert why(source := unseen_source()) == "it is not in the cache"
    files_in(empty_cache)[0].write_bytes(b"")
    assert why(source).startswith("its entry is damaged")
    assert why(source, flags=["-O1"]) == "it is cached only with other parameters or flags"
    assert why(unseen_source()) == "its template, or a header, has changed"
    monkeypatch.setattr(compilers.find_compiler("cpu"), "build", "another")
    assert why(source).startswith("its entry was built by another compiler")
