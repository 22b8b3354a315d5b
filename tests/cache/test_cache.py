import errno
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import filelock
import msgpack
import numpy as np
import pytest

import ckjit
from ckjit.cache import entry as entry_format
from ckjit.cache import lookup, store
from ckjit.jit import compilers
from tests.support import ROOT, python_command, run_script, unseen_source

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


def compiles_in_a_new_process(kernel):
    """With this process's memory forgotten, as a new one would start."""
    lookup._in_memory.clear()
    before = ckjit.cache.stats().compiles
    kernel.compile("cpu")
    return ckjit.cache.stats().compiles - before


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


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


def test_a_moved_cache_and_a_moved_install_still_hit(empty_cache, tmp_path):
    run_script(CALLS, PYTHONHASHSEED=1)
    shutil.copytree(empty_cache, tmp_path / "moved", copy_function=shutil.copyfile)
    for folder in ("ckjit", "kernel_src"):
        shutil.copytree(ROOT / folder, tmp_path / "install" / folder)
    script = f"import os; os.chdir({str(tmp_path / 'install')!r})\n{CALLS}print(ckjit.__file__)"
    ended = run_script(script, PYTHONHASHSEED=2, CKJIT_CACHE_DIR=tmp_path / "moved")
    assert ended.stdout == f"0 2 1\n{tmp_path}/install/ckjit/__init__.py\n"


def test_a_nested_header_a_flag_and_the_compiler_are_in_the_key(empty_cache, tmp_path, monkeypatch):
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    (tmp_path / "k.hip").write_text('#include "outer.h"\n' + unseen_source("*out = VALUE;"))

    def result(value, flags=()):
        (tmp_path / "inner.h").write_text(f"#define VALUE {value}")
        lookup._in_memory.clear()
        out = np.zeros(1, "i4")
        ckjit.Template.from_file(tmp_path / "k.hip", flags=flags).specialize().launch(1, 1, out)
        return out[0], len(ckjit.cache.entries())

    assert [result(1), result(1), result(2), result(2, ["-O1"])] == [(1, 1), (1, 1), (2, 2), (2, 3)]
    monkeypatch.setattr(compilers.find_compiler("cpu"), "build", "another")
    assert result(2) == (2, 4)


def test_an_entry_explains_itself(empty_cache):
    source = unseen_source("*out = VALUE;")
    compiled = ckjit.Template(source).specialize(VALUE=17).compile("cpu")
    (listed,) = ckjit.cache.entries()
    envelope = msgpack.unpackb(listed.path.read_bytes())
    assert (envelope["format"], envelope["version"]) == ("ckjit-kernel", 1)
    assert entry_format.decode(listed.path.read_bytes()) == compiled
    assert (listed.id, listed.arch, listed.parameters) == ("set<VALUE=17>", "cpu", {"VALUE": "17"})
    assert "*out = 17;" in compiled.sources["template.hip"]
    assert "arch/cpu.h" in compiled.sources


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "bit flipped": lambda data: data[:-900] + bytes([data[-900] ^ 4]) + data[-899:],
    "not a map": lambda data: msgpack.packb([1, 2]),
    "a later version": lambda data: msgpack.packb(msgpack.unpackb(data) | {"version": 2}),
    "swapped": lambda data: entry_format.encode(
        ckjit.Template(unseen_source()).specialize().compile("cpu")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_costs_one_compile(kernel, empty_cache, damage):
    kernel.compile("cpu")
    (path,) = files_in(empty_cache)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert path not in [entry.path for entry in ckjit.cache.entries()]
    assert [compiles_in_a_new_process(kernel) for _ in range(2)] == [1, 0]


def test_threads_share_one_compile(kernel):
    before = ckjit.cache.stats().compiles
    with ThreadPoolExecutor(16) as pool:
        assert len({entry.code for entry in pool.map(kernel.compile, ["cpu"] * 16)}) == 1
    assert ckjit.cache.stats().compiles == before + 1


def test_processes_share_one_compile(empty_cache):
    command = python_command("-c", CALLS)
    started = [subprocess.Popen(**command, stdout=subprocess.PIPE) for _ in range(4)]
    assert sum(int(each.communicate()[0].split()[0]) for each in started) == 2


def test_a_lock_that_fails_costs_nothing(kernel, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    assert [compiles_in_a_new_process(kernel) for _ in range(2)] == [1, 0]


def test_a_lock_that_is_never_released_is_named_then_passed(kernel, monkeypatch, caplog):
    entry = kernel.compile("cpu")
    ckjit.cache.entries()[0].path.unlink()
    monkeypatch.setattr(store, "QUIET_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(store, "LOCK_WAIT_SECONDS", 0.05)
    with store.writable_store().turn_to_compile("cpu", entry.hash), ThreadPoolExecutor() as pool:
        assert pool.submit(compiles_in_a_new_process, kernel).result() == 1
    assert "waiting for another compile" in caplog.text


def test_a_full_disk_warns_once_and_leaves_no_file(empty_cache, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for value in (1, 2):
        out = np.zeros(1, "i4")
        ckjit.Template(unseen_source(f"*out = {value};")).specialize().launch(1, 1, out)
        assert out[0] == value
    assert caplog.text.count("No space left") == 1
    assert files_in(empty_cache) == []


def test_a_cache_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    ended = run_script(CALLS, CKJIT_CACHE_DIR=tmp_path / "file" / "cache")
    assert ended.stdout == "2 0 1\n"
    assert ended.stderr.count("cannot write the cache") == 1


def test_the_default_folder_is_private(kernel, tmp_path, monkeypatch):
    monkeypatch.delenv("CKJIT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    kernel.compile("cpu")
    assert stat.S_IMODE((tmp_path / "xdg" / "ckjit").stat().st_mode) == 0o700
    assert len(files_in(tmp_path / "xdg" / "ckjit")) == 1


def test_a_read_only_layer_serves_a_frozen_machine_with_no_compiler(empty_cache, tmp_path):
    run_script(CALLS)
    before = {path: path.stat().st_mtime_ns for path in empty_cache.rglob("*")}
    layers = {"CKJIT_CACHE_DIR": tmp_path / "own", "CKJIT_CACHE_PATH": f"/absent:{empty_cache}"}
    assert run_script(CALLS, **layers).stdout == "0 2 1\n"
    assert run_script(CALLS, **layers, CKJIT_FROZEN=1, PATH=tmp_path, CXX=None).stdout == "0 2 1\n"
    assert not (tmp_path / "own").exists()
    assert {path: path.stat().st_mtime_ns for path in empty_cache.rglob("*")} == before


def test_a_frozen_miss(kernel, empty_cache, monkeypatch):
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    with pytest.raises(ckjit.CacheMiss, match="set for cpu"):
        kernel.compile("cpu")
    assert not empty_cache.exists()
    monkeypatch.setenv("CKJIT_FROZEN", "maybe")
    with pytest.raises(ValueError, match="CKJIT_FROZEN is 'maybe'"):
        kernel.compile("cpu")
