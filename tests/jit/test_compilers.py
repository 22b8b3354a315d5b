import os
import shutil
import signal
import uuid

import clang_for_amd
import pytest

import ckjit
from ckjit.jit import compilers
from tests.support import (
    require_compiler,
    run_python,
    run_script,
    start_as_from_a_terminal,
    unseen_source,
    wait_for,
)

ARCHS = ["cpu", "gfx942", "sm_90"]


@pytest.fixture
def use_cxx(tmp_path, monkeypatch):
    def use(script):
        program = tmp_path / "my c++"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("CXX", f"'{program}'")
        compilers.find_compiler.cache_clear()

    yield use
    compilers.find_compiler.cache_clear()


def compile_new(arch, body="*out = 1;"):
    return ckjit.Template(unseen_source(body)).specialize().compile(arch)


@pytest.mark.parametrize("arch", ARCHS)
def test_bad_syntax_gives_the_log_with_the_users_line(arch, empty_cache):
    require_compiler(arch)
    with pytest.raises(ckjit.CompileError, match=f"set for {arch}") as raised:
        compile_new(arch, "*out = no_such_name;")
    assert "no_such_name" in raised.value.log
    assert "template.hip:2" in raised.value.log or "template.hip(2)" in raised.value.log
    assert not [path for path in empty_cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("arch", ["gfx9999", "sm_999"])
def test_an_architecture_that_the_compiler_does_not_know(arch):
    require_compiler(arch)
    with pytest.raises(ckjit.CompileError, match=arch):
        compile_new(arch)


@pytest.mark.parametrize("arch", ["mi300", "gfx942/../x", "sm_75", ""])
def test_a_name_that_is_no_architecture(arch):
    with pytest.raises(ValueError, match="arch"):
        compile_new(arch)


def test_a_full_target_id_hits_the_bare_name():
    require_compiler("gfx942")
    kernel = ckjit.Template(unseen_source()).specialize()
    assert kernel.compile("gfx942") is kernel.compile(" GFX942:sramecc+:xnack-")


def test_a_crash(use_cxx):
    use_cxx("echo last words >&2; kill -SEGV $$")
    with pytest.raises(ckjit.CompileError, match="crashed") as raised:
        compile_new("cpu")
    assert raised.value.log == "last words\n"


def test_a_hang(use_cxx, monkeypatch):
    use_cxx("exec sleep 60")
    monkeypatch.setattr(compilers, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(ckjit.CompileError, match="stopped after"):
        compile_new("cpu")


def test_no_compiler(tmp_path):
    ended = run_python("-m", "ckjit", "bench", "gemm", PATH=tmp_path, CXX=None)
    assert ended.returncode == 1
    assert "no C++ compiler was found" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_builds_of_one_name_and_size_are_told_apart(use_cxx):
    builds = []
    for mark in "ab":
        use_cxx(f'exec {shutil.which("c++")} "$@" # {mark}')
        builds.append(compilers.find_compiler("cpu").build)
    assert builds[0] != builds[1]


@pytest.mark.parametrize("arch", ARCHS)
def test_compiles_in_a_daemon_worker_of_a_script_with_no_main_guard(arch):
    require_compiler(arch)
    script = f"""
    import multiprocessing, sys, ckjit
    kernel = ckjit.Template({unseen_source()!r}).specialize()
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=kernel.compile, args=[{arch!r}], daemon=True)
    worker.start()
    worker.join()
    kernel.compile({arch!r})
    loaded = open("/proc/self/maps").read()
    has_compiler = any(name in loaded for name in ("hiprtc", "comgr", "libnvrtc"))
    print(ckjit.cache.stats().disk_hits, has_compiler)
    """
    assert run_script(script).stdout == "1 False\n"


@pytest.mark.parametrize(
    ("arch", "cxx"), [*((arch, None) for arch in ARCHS), ("cpu", clang_for_amd.CLANG)]
)
def test_f6_where_the_status_of_children_is_lost(arch, cxx):
    require_compiler("gfx950" if cxx else arch)
    script = f"""
    import signal, ckjit
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    assert ckjit.Template({unseen_source()!r}).specialize().compile({arch!r}).code
    try:
        ckjit.Template({unseen_source("no_such_name;")!r}).specialize().compile({arch!r})
    except ckjit.CompileError as error:
        print(error.log)
    """
    assert "no_such_name" in run_script(script, CXX=cxx and f"{cxx} -lstdc++ -lm").stdout


def test_f9_the_folder_of_a_killed_compile_is_swept_and_no_other(tmp_path, use_cxx):
    (temporary := tmp_path / "tmp").mkdir()
    (temporary / "ckjit-examples").mkdir()
    use_cxx(f"touch {tmp_path}/started; exec sleep 60")
    script = f"import ckjit; ckjit.Template({unseen_source()!r}).specialize().compile('cpu')"
    victim = start_as_from_a_terminal("-c", script, TMPDIR=temporary)
    wait_for((tmp_path / "started").exists)

    def folders_after_a_compile():
        run_script(script.replace("// ", f"// {uuid.uuid4()}"), TMPDIR=temporary, CXX=None)
        return len(list(temporary.iterdir()))

    assert folders_after_a_compile() == 2
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    assert folders_after_a_compile() == 1
