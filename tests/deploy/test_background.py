"""CKJIT_COMPILE=background."""

import gc
import threading

import numpy as np
import pytest

import ckjit
from ckjit.errors import CompileError
from ckjit.jit import background
from ckjit.jit.compilers import Compiler
from ckjit.storage.store import Store
from tests.support import FP16, assert_rounded, f64, files_in, integers, run_script, wait_for

X = integers((9, 70), FP16)
OTHER = {"reduce": {"dtype": "fp16", "shape": [9, 70], "instance": "blockwise"}}

pytestmark = pytest.mark.usefixtures("empty_cache", "new_process")


@pytest.fixture
def compiler(monkeypatch):
    """Holds each compile of the background's thread until it is set."""
    released, real = threading.Event(), Compiler.compile

    def held(*arguments):
        assert threading.current_thread().name != "ckjit-compile" or released.wait(60)
        return real(*arguments)

    monkeypatch.setattr(Compiler, "compile", held)
    monkeypatch.setenv("CKJIT_COMPILE", " Background")
    yield released
    released.set()
    background.queue.close()
    background.queue.reset()


def falls_back(call):
    before = ckjit.cache.stats().fallbacks
    call()
    return ckjit.cache.stats().fallbacks > before


def reduce():
    assert ckjit.reduce(X) == f64(X).sum()


def test_a_call_runs_at_once_on_another_kernel_and_later_on_its_own(compiler, caplog):
    ckjit.warm(OTHER)
    assert [falls_back(reduce) for _ in range(4)] == [True] * 4
    assert len(ckjit.cache.entries()) == 1
    compiler.set()
    wait_for(lambda: not falls_back(reduce))
    assert len(ckjit.cache.entries()) == 2
    assert not caplog.messages


def test_a_kernel_does_not_run_before_it_is_stored(compiler, monkeypatch):
    ckjit.warm(OTHER)
    is_compiled, may_store, put = threading.Event(), threading.Event(), Store.put

    def slow_put(*arguments):
        is_compiled.set()
        assert may_store.wait(60)
        put(*arguments)

    monkeypatch.setattr(Store, "put", slow_put)
    assert falls_back(reduce)
    compiler.set()
    assert is_compiled.wait(60)
    still_falls_back = falls_back(reduce)
    may_store.set()
    assert still_falls_back


@pytest.mark.one_card
def test_one_warmed_m_serves_a_stream_of_others(device, compiler):
    ckjit.warm({"gemm": {"dtype": "fp16", "m": 4000, "n": 96, "k": 64}})
    b, before = integers((96, 64), FP16, 1).T, ckjit.cache.stats()
    for m in (2, 17, 130):
        a = integers((m, 64), FP16)
        assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))
    assert ckjit.cache.stats().compiles == before.compiles
    assert ckjit.cache.stats().fallbacks > before.fallbacks


def test_a_call_waits_if_nothing_can_stand_in_or_it_names_its_instance(compiler):
    assert not falls_back(lambda: ckjit.reduce(X, instance="threadwise"))
    assert not falls_back(lambda: ckjit.reduce(X, "max"))
    assert ckjit.benchmark(ckjit.reduce, X).instance == ckjit.instances(ckjit.reduce, X)[0]


def test_what_a_full_queue_turns_away_is_asked_for_again(compiler, monkeypatch):
    ckjit.warm(OTHER)
    monkeypatch.setattr(background, "MOST_WAITING", 1)
    monkeypatch.setattr(background, "MOST_AT_ONCE", 1)
    background.queue.submit("at work", compiler.wait)
    wait_for(lambda: not background.queue._waiting)
    background.queue.submit("another", compiler.wait)
    assert falls_back(reduce)
    assert list(background.queue._waiting) == ["another"]
    compiler.set()
    wait_for(lambda: not falls_back(reduce))


def test_a_large_machine_compiles_a_few_at_once(compiler, monkeypatch):
    monkeypatch.setattr(background.os, "sched_getaffinity", lambda _: range(64))
    started = []
    for key in (*range(6), 0):
        background.queue.submit(key, lambda key=key: (started.append(key), compiler.wait()))
    wait_for(lambda: len(started) == 4)
    assert list(background.queue._waiting) == [4, 5]
    compiler.set()
    wait_for(lambda: not background.queue._threads)
    assert sorted(started) == [*range(6)]


def test_shapes_that_are_seen_once_leave_little_for_the_collector(compiler):
    def objects_after(rows):
        for count in rows:
            ckjit.reduce(np.ones((count, 70), FP16))
        gc.collect()
        return len(gc.get_objects())

    ckjit.warm({"reduce": {"dtype": "fp16", "shape": [9, 70]}})
    before = objects_after(range(300, 600))
    assert objects_after(range(600, 900)) - before < 600


def test_a_compile_that_fails_costs_one_warning_and_is_not_repeated(compiler, monkeypatch, caplog):
    ckjit.warm(OTHER)
    tries = []

    def fail(*arguments):
        tries.append(arguments)
        raise CompileError("the compiler is out of order")

    monkeypatch.setattr(Compiler, "compile", fail)
    assert falls_back(reduce)
    wait_for(lambda: not background.queue._threads)
    assert falls_back(reduce)
    assert not background.queue._threads
    assert (len(tries), len(caplog.messages)) == (1, 1)


def test_exit_and_fork_leave_nothing_behind(empty_cache, tmp_path):
    ckjit.warm(OTHER)
    (scratch := tmp_path / "scratch").mkdir()
    script = """
        import os, sys, time, ckjit, numpy as np
        x = np.ones((9, 70), np.float16)
        assert ckjit.reduce(x) == 630
        time.sleep(0.2)
        if not (child := os.fork()):
            sys.exit(int(ckjit.reduce(x) != 630))
        assert os.waitpid(child, 0)[1] == 0
        assert ckjit.cache.stats().fallbacks == 1
    """
    settings = {"CKJIT_COMPILE": "background", "PYTHONWARNINGS": "ignore", "TMPDIR": scratch}
    assert run_script(script, **settings).stderr == ""
    assert len(ckjit.cache.entries()) == 2
    assert not files_in(scratch)
    assert not [*empty_cache.rglob("*.lock"), *empty_cache.rglob("*-tmp")]


def test_an_unknown_mode_is_named(monkeypatch):
    monkeypatch.setenv("CKJIT_COMPILE", "backgroud")
    with pytest.raises(ValueError, match="background"):
        ckjit.reduce(np.ones(3, np.float32))
