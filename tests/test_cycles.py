"""No call keeps its caller's locals alive until the collector runs, which may be in a capture.

Python 3.12.3 makes cycles where others do not, and CI runs this there too.
"""

import gc
import uuid
import weakref
from contextlib import suppress

import numpy as np
import pytest

import ckjit
from tests.support import files_in, unseen_source

X = np.ones((4, 8), np.float32)
PINNED = {"batchnorm": [{"dtype": "fp16", "shape": [4096, 64], "instance": "fused"}]}


def compile_new(body="*out = 1;"):
    return ckjit.Template(unseen_source(body)).specialize().compile("cpu")


def past_damage(folder):
    compile_new()
    files_in(folder)[0].write_bytes(b"")
    return ckjit.cache.entries(), ckjit.cache.verify(), ckjit.cache.prune(damaged=True)


def into_an_unwritable_cache(folder):
    folder.touch()
    compile_new()


def shipped(folder):
    with ckjit.record(record := folder.with_name("calls")):
        ckjit.reduce(X)
    ckjit.warm(record, "cpu")
    ckjit.cache.export_bundle(bundle := folder.with_name("bundle"))
    ckjit.cache.import_bundle(bundle)


def recorded_mistake(folder):
    with ckjit.record(folder.with_name("calls")):
        ckjit.gemm(X, X)


def frozen_miss(_):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CKJIT_FROZEN", "1")
        ckjit.rmsnorm(X, epilogue=f"y /* {uuid.uuid4()} */")


SOUND = {
    "a compile": lambda _: compile_new(),
    "an operation": lambda _: ckjit.gemm(X, X.T),
    "a repeated call": lambda _: [ckjit.reduce(ckjit.tensor(X)) for _ in range(4)],
    "a damaged entry": past_damage,
    "an unwritable cache": into_an_unwritable_cache,
    "shipping": shipped,
    "a pin for another card": lambda _: ckjit.warm(PINNED, "gfx942", dry_run=True),
    "a benchmark": lambda _: ckjit.benchmark(ckjit.reduce, X),
    "tuning": lambda _: ckjit.tune(ckjit.reduce, X),
}
FAILING = {
    "a failed compile": lambda _: compile_new("?"),
    "a failed warm": lambda _: ckjit.warm({"template": [{"source": unseen_source("?")}]}, "cpu"),
    "a bad manifest": lambda _: ckjit.warm({"reduce": [{"dtype": "?", "shape": [1]}]}, "cpu"),
    "a bad bundle": lambda _: ckjit.cache.import_bundle(__file__),
    "a bad argument": recorded_mistake,
    "a frozen miss": frozen_miss,
}


class Local:
    pass


@pytest.mark.parametrize("name", SOUND | FAILING)
def test_f5_a_call_leaves_no_cycle_through_its_caller(name, empty_cache, new_process):
    def caller():
        local, has_failed = Local(), True
        with suppress(ckjit.Error):
            (SOUND | FAILING)[name](empty_cache)
            has_failed = False
        assert has_failed == (name in FAILING)
        return weakref.ref(local)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()
