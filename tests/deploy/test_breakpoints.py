"""Ranges that are too large to walk."""

import itertools
import math
import random

import pytest

import ckjit
from ckjit.deploy.needs import Needs
from ckjit.manifest import entries
from ckjit.manifest.breakpoints import explore

VAST = {
    "rmsnorm": {"shape": ["1..128", "1..4096", 2048], "weight": True},
    "softmax": {"shape": [40, "1..300000"]},
    "reduce": {"shape": ["1..100000", "1..12"], "op": "argmax", "axis": [0]},
    "batchnorm": {"shape": ["1..99999", 64, 7], "channel_axis": 1},
}


def ids(manifest, arch):
    report = ckjit.warm(manifest, arch, jobs=1, dry_run=True, general=False)
    return {each.id for each in report.kernels}


@pytest.mark.parametrize("seed", range(5))
def test_every_choice_of_thresholds_and_alignments_is_found(seed):
    draw = random.Random(seed)
    ranges = [range(draw.randint(0, 20), draw.randint(100, 300)) for _ in range(2)]
    limits = [draw.randint(1, 20000) for _ in range(6)]

    def choice(sizes):
        return sum(math.prod(sizes) > each for each in limits), math.gcd(sizes[1], 8), sizes[0] == 1

    asked = []
    explore(ranges, lambda sizes: asked.append(sizes) or choice(sizes))
    assert set(map(choice, asked)) == set(map(choice, itertools.product(*ranges)))
    assert len(set(asked)) == len(asked)
    assert all(size in each for sizes in asked for size, each in zip(sizes, ranges, strict=True))


@pytest.mark.parametrize(("op", "arch"), [*zip(VAST, ["gfx942", "sm_90"] * 2, strict=True)])
def test_they_cover_any_call_in_them_from_a_few_thousand_plans(op, arch, monkeypatch):
    planned, add = [], Needs._add_call
    monkeypatch.setattr(Needs, "_add_call", lambda *given: planned.append(1) or add(*given))
    entry, draw = VAST[op] | {"dtype": "bf16"}, random.Random(op)
    found = ids({op: entry}, arch)
    assert len(planned) < 8000, len(planned)

    def within(size):
        most = isinstance(size, str) and int(size.partition("..")[2])
        return round(most ** draw.random()) if most else size

    shapes = [[*map(within, entry["shape"])] for _ in range(300)]
    assert ids({op: entry | {"shape": shapes}}, arch) <= found


def test_they_need_no_kernel_that_walking_them_would_not(monkeypatch):
    manifest = {"softmax": {"dtype": "fp16", "shape": [40, "1..1500"]}}
    walked = ids(manifest, "gfx950")
    monkeypatch.setattr(entries, "MOST_SIZES_WALKED", 1)
    assert ids(manifest, "gfx950") == walked
