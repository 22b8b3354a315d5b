"""Faults that users of other kernel caches have met, with real processes and real signals."""

import errno
import os
import shutil
import signal
import subprocess
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import pytest

import ckjit
from ckjit.jit import compilers
from ckjit.storage import entry as entry_format
from ckjit.storage import store
from tests.support import (
    ROOT,
    files_in,
    python_command,
    require_compiler,
    run_python,
    run_script,
    snapshot,
    unseen_source,
    wait_for,
)

SOURCE = "__global__ void set(int* out) { *out = VALUE; }"
PRELUDE = f"""
import os, sys, numpy as np, ckjit
template = ckjit.Template({SOURCE!r})
def use(value):
    out = np.zeros(1, "i4")
    template.specialize(VALUE=value).launch(1, 1, out)
    assert out[0] == value
def report():
    print(ckjit.cache.stats().compiles)
"""
NOBODY = 65534


def script(text):
    return PRELUDE + textwrap.dedent(text)


def start(text, **variables):
    command = python_command("-c", script(text), **variables)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(**command, **pipes, start_new_session=True)


def compiles_of(process):
    out, errors = process.communicate("\n")
    assert process.returncode == 0, errors
    return int(out.split()[-1])


def together(text, count):
    """Each is held until all have imported ckjit."""
    started = [start(f"print(flush=True); input()\n{textwrap.dedent(text)}") for _ in range(count)]
    for each in started:
        each.stdout.readline()
    with ThreadPoolExecutor(count) as pool:
        return sum(pool.map(compiles_of, started))


def compiler_that(action, folder):
    """A CXX that first does this, if the variable MISBEHAVE is set."""
    path = folder / "compiler"
    path.write_text(f'#!/bin/sh\nif [ "$MISBEHAVE" ]; then {action}; fi\nexec c++ "$@"\n')
    path.chmod(0o755)
    return path


def compiles_again(kernel, new_process):
    new_process()
    before = ckjit.cache.stats().compiles
    out = np.zeros(1, "i4")
    kernel.launch(1, 1, out)
    assert out[0] == 1
    return ckjit.cache.stats().compiles - before


@pytest.fixture
def kernel(empty_cache):
    return ckjit.Template(unseen_source()).specialize()


def test_c1_sixteen_processes_compile_each_of_eight_keys_once(empty_cache):
    assert together("for at in range(8): use((at + os.getpid()) % 8)\nreport()", 16) == 8
    assert len(files_in(empty_cache)) == 8


def test_c1_sixteen_threads_compile_each_of_eight_keys_once(empty_cache):
    template, before = ckjit.Template(unseen_source("*out = X;")), ckjit.cache.stats().compiles

    def compile_all(first):
        return {template.specialize(X=(first + at) % 8).compile("cpu").code for at in range(8)}

    with ThreadPoolExecutor(16) as pool:
        assert len(set().union(*pool.map(compile_all, range(16)))) == 8
    assert ckjit.cache.stats().compiles == before + 8


@pytest.mark.parametrize("fault", ["pass", "ENOLCK", "ESTALE", "ENOSYS"])
def test_c2_locks_that_do_nothing_or_fail(empty_cache, fault):
    action = fault if fault == "pass" else f"raise OSError(errno.{fault}, 'no locks')"
    text = f"""
    import errno, fcntl, ckjit.storage.store
    def flock(*_): {action}
    fcntl.flock = fcntl.lockf = flock
    use(1); report()
    assert not ckjit.support.notices.warn_once.cache_info().currsize
    """
    assert 1 <= together(text, 3) <= 3
    assert (len(ckjit.cache.entries()), ckjit.cache.verify()) == (1, [])


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_c3_the_holder_of_the_lock_is(empty_cache, tmp_path, blow):
    compiler = compiler_that(f"touch {tmp_path}/compiling; sleep 60", tmp_path)
    holder = start("use(1)", CXX=compiler, MISBEHAVE=1, TMPDIR=tmp_path)
    try:
        wait_for((tmp_path / "compiling").exists)
        # A waiter that was not let in at once by the kill would sit out its whole wait.
        waits = (0.1, 0.5 if blow == signal.SIGSTOP else 600)
        text = f"""
        from ckjit.storage import store
        store.QUIET_WAIT_SECONDS, store.LOCK_WAIT_SECONDS = {waits}
        use(1); report()
        """
        if blow == signal.SIGSTOP:
            holder.send_signal(blow)
        waiter = start(text, CXX=compiler)
        assert "waiting for another compile of this kernel" in waiter.stderr.readline()
        holder.send_signal(blow)
        wait_for(lambda: waiter.poll() is not None, 30)
        assert compiles_of(waiter) == 1
    finally:
        os.killpg(holder.pid, signal.SIGKILL)
        holder.communicate()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "a bit of the code": lambda data: flipped(data, len(data) - 900),
    "a bit of the summary": lambda data: flipped(data, 100),
    "not a map": lambda data: msgpack.packb([1, 2]),
    "a later version": lambda data: data.replace(b"version\1", b"version\2", 1),
    "swapped": lambda data: entry_format.encode(
        ckjit.Template(unseen_source("*out = 2;")).specialize().compile("cpu")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_c4_a_damaged_entry_costs_one_compile(kernel, empty_cache, new_process, damage):
    kernel.compile("cpu")
    (path,) = files_in(empty_cache)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [each.path for each in ckjit.cache.verify()] == [path]
    assert [compiles_again(kernel, new_process) for _ in range(2)] == [1, 0]


def test_c4_no_flipped_bit_goes_unnoticed(kernel):
    data = entry_format.encode(kernel.compile("cpu"))
    for at in [*range(700), *range(700, len(data), 97)]:
        with pytest.raises(entry_format.Damaged):
            entry_format.decode(flipped(data, at))


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT], ids=errno.errorcode.get)
def test_c5_a_full_disk(empty_cache, new_process, monkeypatch, caplog, step, code):
    def full(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, step, full)
    for value in (1, 2):
        out = np.zeros(1, "i4")
        ckjit.Template(SOURCE).specialize(VALUE=value).launch(1, 1, out)
        assert out[0] == value
    assert caplog.text.count(os.strerror(code)) == 1
    with pytest.raises(ckjit.CacheError, match=os.strerror(code)):
        ckjit.warm({"template": {"source": SOURCE, "parameters": {"VALUE": 1}}})
    assert files_in(empty_cache) == []


def test_c5_a_write_that_the_system_cuts_short(empty_cache):
    text = """
    import resource
    from ckjit.storage.store import Store
    write = Store.write
    def limited(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, -1))
        try: write(*arguments)
        finally: resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    Store.write = limited
    use(1)
    """
    assert run_script(script(text)).stderr.count("File too large") == 1
    assert files_in(empty_cache) == []


@pytest.fixture
def open_folder():
    """One that another user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def test_c6_a_read_only_cache_serves_an_ordinary_user(open_folder, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)  # It names headers that another user may not read.
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(cache := open_folder / "cache"))
    run_script(script("use(1)"))
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    before = snapshot(cache)
    # What it imports may lie where only root can go.
    text = f"""
    import filelock, logging, msgpack, shlex, signal, subprocess, tempfile
    import ckjit.storage.eviction, ckjit.core.tables, ckjit.support.quantities
    ckjit.runtime.discovery.default_device()
    if os.getuid() == 0:
        os.setgid({NOBODY}); os.setuid({NOBODY})
    use(1); report(); use(2); report()
    """
    ended = run_script(script(text))
    assert ended.stdout == "0\n1\n"
    assert ended.stderr.count("cannot write the cache") == 1
    assert run_script(script("use(1); report()")).stdout == "0\n"
    assert snapshot(cache) == before


@pytest.mark.parametrize("home", ["/proc/absent", None])
def test_c6_without_a_home(tmp_path, home):
    text = f"""
    import pwd
    def unknown(_): raise KeyError
    pwd.getpwuid = unknown
    os.chdir({str(tmp_path)!r})
    use(1); use(1); report()
    """
    ended = run_script(script(text), HOME=home, CKJIT_CACHE_DIR=None, XDG_CACHE_HOME=None)
    assert ended.stdout == "1\n"
    assert ended.stderr.count("CKJIT_CACHE_DIR") == 1
    assert list(tmp_path.iterdir()) == []


def test_c7_a_nested_header_a_flag_and_the_arch_are_in_the_key(empty_cache, tmp_path, new_process):
    (tmp_path / "outer.h").write_text('#include "inner.h"')
    (tmp_path / "k.hip").write_text('#include "outer.h"\n' + unseen_source("*out = VALUE;"))

    def kernel(value, flags=()):
        (tmp_path / "inner.h").write_text(f"#define VALUE {value}")
        new_process()
        return ckjit.Template.from_file(tmp_path / "k.hip", flags=flags).specialize()

    def result(*arguments):
        kernel(*arguments).launch(1, 1, out := np.zeros(1, "i4"))
        return out[0], len(ckjit.cache.entries())

    assert [result(1), result(1), result(2), result(2, ["-O1"])] == [(1, 1), (1, 1), (2, 2), (2, 3)]
    require_compiler("gfx942")
    assert kernel(2).compile("gfx942").code != kernel(2).compile("gfx90a").code


def test_c7_only_a_frozen_process_takes_another_compilers_entry(empty_cache, tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)  # Its arguments would make this another kernel.
    other = compiler_that("true", tmp_path)
    assert compiles_of(start("use(1); report()")) == 1
    assert compiles_of(start("use(1); report()", CXX=other, CKJIT_FROZEN=1)) == 0
    assert compiles_of(start("use(1); report()", CXX=other)) == 1
    other.write_text(other.read_text() + "# another build\n")
    assert compiles_of(start("use(1); report()", CXX=other)) == 1


def test_c8_a_moved_cache_and_a_moved_install_still_hit(empty_cache, tmp_path):
    calls = script('ckjit.reduce(np.ones(9, "f2")); report()')
    run_script(calls, PYTHONHASHSEED=1)
    shutil.copytree(empty_cache, tmp_path / "moved", copy_function=shutil.copyfile)
    for path in files_in(tmp_path / "moved"):
        os.utime(path, (0, 0))
    for folder in ("ckjit", "kernel_src"):
        shutil.copytree(ROOT / folder, tmp_path / "install" / folder)
    moved = f"import os; os.chdir({str(tmp_path / 'install')!r})\n{calls}\nprint(ckjit.__file__)"
    ended = run_script(moved, PYTHONHASHSEED=2, CKJIT_CACHE_DIR=tmp_path / "moved")
    assert ended.stdout == f"0\n{tmp_path}/install/ckjit/__init__.py\n"


FORK = """
def in_a_child(action):
    sys.stdout.flush()
    if os.fork() == 0:
        try: action(); print("works")
        except ckjit.DeviceError as error: print(error)
        sys.stdout.flush(); os._exit(0)
    os.wait()
"""


@pytest.mark.two_cards
def test_c9_forks(device, empty_cache):
    text = f"""
    in_a_child(lambda: use(1))
    ckjit.cache.entries()
    entry = {{"source": {SOURCE!r}, "parameters": {{"VALUE": 2}}}}
    ckjit.warm({{"template": entry}}, {device.target.name!r})
    in_a_child(lambda: use(2))
    use(2)
    in_a_child(lambda: use(2))
    """
    *before, after = run_script(PRELUDE + FORK + textwrap.dedent(text)).stdout.splitlines()
    assert before == ["works", "works"]
    assert ("works" if device.name == "cpu" else "'spawn'") in after


def test_c10_long_expressions_that_differ_at_the_end(empty_cache):
    x, front = np.array([[1, -1]], "f4"), f"y{' + 0.0f' * 143}"
    assert len(front) > 1000
    results = [ckjit.layernorm(x, eps=0, epilogue=f"{front} + {last}")[0, 0] for last in (1, 2)]
    assert results == pytest.approx([2, 3])
    assert [len(path.name) < 64 for path in files_in(empty_cache)] == [True, True]


def test_c11_ten_times_the_limit_is_written_beside_a_reader(empty_cache):
    assert compiles_of(start("use(1); report()")) == 1
    (used,) = files_in(empty_cache)
    limit = 8 * used.stat().st_size
    old, fresh = (used.with_name(f"{digit * 16}.ckjit-tmp") for digit in "01")
    for path, age in ((old, 7200), (fresh, 60)):
        path.touch()
        os.utime(path, (time.time() - age,) * 2)
    reading = """
    import select
    while not select.select([sys.stdin], [], [], 0)[0]:
        ckjit.storage.lookup.forget()
        use(1); ckjit.cache.entries(); assert not ckjit.cache.verify()
        print("read", flush=True)
    report()
    """
    # One real entry stands for each compile. The writer lets the reader in between two.
    writing = f"""
    import dataclasses, time
    model, used = template.specialize(VALUE=1).compile("cpu"), {str(used)!r}
    for number in range(80):
        entry = dataclasses.replace(model, hash=f"{{number:032x}}")
        ckjit.storage.lookup.build_once("cpu", entry.hash, entry.compiler_build, lambda: entry)
        seen = os.stat(used).st_mtime_ns
        while number % 3 == 0 and os.stat(used).st_mtime_ns == seen: time.sleep(0.001)
    report()
    """
    reader = start(reading)
    assert reader.stdout.readline() == "read\n"
    assert compiles_of(start(writing, CKJIT_CACHE_MAX_SIZE=limit)) == 80
    assert compiles_of(reader) == 0
    kept = ckjit.cache.entries()
    assert limit // 2 < sum(each.bytes for each in kept) <= limit
    assert all(each.path == used or int(each.hash, 16) >= 72 for each in kept)
    assert (used.exists(), old.exists(), fresh.exists()) == (True, False, True)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("echo last words >&2; kill -SEGV $$", r"crashed \(Segmentation fault\)(.|\n)*last words"),
        ("echo last words >&2; sleep 600 & echo $! > PID; wait", "stopped after 1 s\nlast words"),
    ],
    ids=["crashes", "hangs"],
)
def test_c12_a_compiler_that(kernel, empty_cache, tmp_path, monkeypatch, action, message):
    path = compiler_that(action.replace("PID", str(tmp_path / "pid")), tmp_path)
    monkeypatch.setattr(compilers, "find_compiler", lambda _: compilers.SystemCompiler([str(path)]))
    with monkeypatch.context() as faulty:
        faulty.setenv("MISBEHAVE", "1")
        faulty.setattr(compilers, "TIMEOUT_SECONDS", 1.0)
        with pytest.raises(ckjit.CompileError, match=message):
            kernel.compile("cpu")
    if (tmp_path / "pid").exists():
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert files_in(empty_cache) == []
    monkeypatch.setattr(store, "QUIET_WAIT_SECONDS", 0.0)
    monkeypatch.setattr(store, "warn_once", pytest.fail)
    assert kernel.compile("cpu").code


@pytest.mark.parametrize(
    ("arch", "body", "logged"),
    [
        *((arch, "*out = ;", "expression") for arch in ("cpu", "gfx942", "sm_90")),
        ("gfx9ff", "*out = 1;", ""),
        ("sm_999", "*out = 1;", "arch"),
    ],
)
def test_c12_bad_syntax_and_unknown_architectures(empty_cache, arch, body, logged):
    require_compiler(arch)
    with pytest.raises(ckjit.CompileError, match=f"cannot compile set for {arch}") as raised:
        ckjit.Template(unseen_source(body)).specialize().compile(arch)
    assert logged in raised.value.log
    assert files_in(empty_cache) == []


def test_two_hundred_kills_during_writes_leave_nothing_that_is_served_wrong(empty_cache):
    text = """
    import dataclasses, random, signal, time
    from ckjit.storage.store import writable_store
    store, model = writable_store(), template.specialize(VALUE=1).compile("cpu")
    codes = [bytes([fill]) * 300_000 for fill in range(3)]
    def version(key, fill):
        return dataclasses.replace(model, hash=f"{key:032x}", code=codes[fill], log=str(fill))
    random.seed(0)
    for kill in range(200):
        ready, going = os.pipe()
        if (child := os.fork()) == 0:
            for turn in range(10**9):
                started = time.perf_counter()
                store.put(version(kill // 20 * 2 + turn % 2, (kill + turn) % 3))
                if turn == 0:
                    os.write(going, str(time.perf_counter() - started).encode())
        a_write = float(os.read(ready, 99)); os.close(ready); os.close(going)
        time.sleep(random.uniform(0, 2 * a_write))
        os.kill(child, signal.SIGKILL); os.wait()
        for key in (kill // 20 * 2, kill // 20 * 2 + 1):
            found = store.get("cpu", f"{key:032x}", model.compiler_build)
            assert found is None or found == version(key, int(found.log))
    """
    ended = run_python("-c", script(text))
    assert (ended.returncode, ended.stderr) == (0, "")
    assert list(empty_cache.rglob("*.ckjit-tmp")), "no kill came during a write"
    assert len(ckjit.cache.entries()) > 10
    assert ckjit.cache.verify() == []
    ckjit.cache.clear()
    assert list(empty_cache.iterdir()) == []
