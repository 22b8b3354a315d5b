"""What can serve a product whose own kernels are not in the cache."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ckjit.core.instance import Instance
from ckjit.ops.gemm.repack import Repacked
from ckjit.products.problem import GemmProblem
from ckjit.products.tiled import TiledGemm
from ckjit.products.tilings import for_a_gate, tiled_family
from ckjit.targets import Target

# A row's stride that keeps every vector aligned.
_ANY_PITCH = 16
_MOST_EQUIVALENTS = 15


def with_unsplit(instances: Iterable[Any]) -> Iterator[Instance[GemmProblem]]:
    """Each, and then each without the split that its shape may ask for."""
    return (each for instance in instances for each in (instance, _unsplit(instance)))


def with_repacked(instances: list[Any]) -> list[Any]:
    return instances + [Repacked(it, operands) for operands in ("a", "b", "ab") for it in instances]


def equivalents(problem: GemmProblem) -> list[GemmProblem]:
    """With one row, an array that has a value for each looks like one that the rows share."""
    if problem.m != 1:
        return []
    ways = [
        (each,) if each.slot.name == "scale_b" else (each, replace(each, row_stride=_ANY_PITCH))
        for each in problem.extras
    ]
    others = itertools.islice(itertools.product(*ways), 1, 1 + _MOST_EQUIVALENTS)
    return [replace(problem, extras=extras) for extras in others]


def general_instances(problem: GemmProblem, target: Target) -> Iterator[TiledGemm]:
    """They load element by element, so that of any layout serves. The call's own comes first."""
    own = problem.signature
    for a, b in itertools.product(*((each, not each) for each in own[3:])):
        smallest = tiled_family(own._replace(a_along_k=a, b_along_k=b), target, "", "ab")[-1]
        if fitted := for_a_gate(smallest, target) if problem.b.gate else smallest:
            yield replace(fitted, split_k=1)


@lru_cache(maxsize=1024)
def _unsplit(instance: Any) -> Any:
    if isinstance(instance, Repacked):
        return replace(instance, inner=_unsplit(instance.inner))
    return replace(instance, split_k=1)
