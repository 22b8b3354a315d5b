"""Rotary position embedding."""

from collections.abc import Iterator
from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout, Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.naming import types_in_id
from ckjit.core.operation import Result
from ckjit.core.plan import OUT, Launch, Slot
from ckjit.core.sharding import Sharding, along
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.ops.rope.pairs import is_whole
from ckjit.rows.patch_operation import PatchOperation, PatchProblem
from ckjit.rows.patches import Operand, Patches

_ARRAYS = ("out", "x", "cos", "sin")


class Rope(PatchOperation):
    data, has_one_result, works_in_place = "x", True, frozenset({("out", "x")})

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        x, cos = layouts["x"].shape, layouts["cos"].shape
        if not (x and cos) or not (2 * cos[-1] <= x[-1] or is_whole(x, cos)):
            raise ArgumentError(
                f"x has the shape {x} and cos {cos}; give cos and sin one value for each rotated "
                "pair, so at most half of x's last axis, or one for each of its elements"
            )
        if layouts["sin"].shape[-1:] != cos[-1:]:
            raise ArgumentError(f"sin has the shape {layouts['sin'].shape}; end it as cos, {cos}")
        for name in ("cos", "sin"):
            checks.require_broadcast(layouts[name], name, (*x[:-1], cos[-1]), "that of x's pairs")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        return {"out": Result(layouts["x"].shape, dtype or layouts["x"].dtype, like="x")}

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        return (along(axis, layouts, layouts) for axis in range(-len(layouts["x"].shape), -1))

    def operands(self, problem: PatchProblem) -> tuple[tuple[int, ...], list[Operand]]:
        """Those of out and x are of a pair's first elements, or of whole pairs."""
        layouts = problem.layouts
        shape = (*layouts["x"].shape[:-1], _pairs(problem))
        found, paired = [], _ARRAYS[: 4 if _is_whole(problem) else 2]
        for layout in (layouts[name] for name in paired):
            strides = (*layout.strides[:-1], layout.strides[-1] * (1 + problem.options.interleaved))
            halved = layout._replace(shape=(*layout.shape[:-1], shape[-1]), strides=strides)
            own = Operand.of(halved, shape)
            if _moves_whole_pairs(problem):
                found.append(Operand([it // 2 for it in own.strides], 2 * own.itemsize, True))
            else:
                found.append(own._replace(aligned=_is_aligned(layout, _gap(problem, layout))))
        return shape, found + [Operand.of(layouts[name], shape) for name in _ARRAYS[len(paired) :]]

    def start_of_id(self, problem: PatchProblem) -> str:
        types = types_in_id(problem.layouts, ("out", "cos", "sin"), always=_ARRAYS)
        switches = "_inverse" * problem.options.inverse + "_pairs" * _moves_whole_pairs(problem)
        return f"rope_{types}{switches}{'_whole' * _is_whole(problem)}"

    def launches(self, problem: PatchProblem, patches: Patches) -> list[Launch]:
        layouts = problem.layouts
        out, x = layouts["out"], layouts["x"]
        rotation = patches.launch(
            "rope/rope.hip",
            self.start_of_id(problem),
            (*map(Slot, _ARRAYS), *(_gap(problem, layouts[name]) for name in _ARRAYS)),
            **{f"{name.upper()}_TYPE": layouts[name].dtype for name in _ARRAYS},
            REAL_TYPE=checks.real_type(x.dtype, out.dtype),
            IS_WHOLE=_is_whole(problem),
            IS_INVERSE=problem.options.inverse,
            MOVES_WHOLE_PAIRS=_moves_whole_pairs(problem),
        )
        has_rest = problem.is_general or 2 * _pairs(problem) < x.shape[-1]
        return [rotation, _copy_of_rest(problem)] if has_rest else [rotation]


def _is_whole(problem: PatchProblem) -> bool:
    return is_whole(problem.layouts["x"].shape, problem.layouts["cos"].shape)


def _pairs(problem: PatchProblem) -> int:
    return problem.layouts["cos"].shape[-1] // (1 + _is_whole(problem))


def _gap(problem: PatchProblem, layout: Layout) -> int:
    """From a pair's first element to its second."""
    return layout.strides[-1] * (1 if problem.options.interleaved else _pairs(problem))


def _is_aligned(layout: Layout, offset: int) -> bool:
    return layout.aligned and offset * layout.dtype.itemsize % VECTOR_BYTES == 0


def _moves_whole_pairs(problem: PatchProblem) -> bool:
    def has_aligned_pairs(layout: Layout) -> bool:
        *outer, inner = layout.strides
        return layout.aligned and inner == 1 and not any(stride % 2 for stride in outer)

    both = (problem.layouts["out"], problem.layouts["x"])
    can_pair = problem.options.interleaved and not (problem.is_general or _is_whole(problem))
    return can_pair and all(map(has_aligned_pairs, both))


def _copy_of_rest(problem: PatchProblem) -> Launch:
    out, x = both = problem.layouts["out"], problem.layouts["x"]
    rotated = 2 * _pairs(problem)
    shape, starts = (
        (*x.shape[:-1], x.shape[-1] - rotated),
        [rotated * it.strides[-1] for it in both],
    )
    operands = [
        Operand.of(each._replace(shape=shape, aligned=_is_aligned(each, start)), shape)
        for each, start in zip(both, starts, strict=True)
    ]
    patches = (
        Patches.general(shape, operands)
        if problem.is_general
        else Patches.ranked(shape, operands)[0]
    )
    id = f"rope_rest_{types_in_id(problem.layouts, ['out'])}"
    arguments = (OUT, Slot("x"), *starts)
    return patches.launch("rope/rest.hip", id, arguments, X_TYPE=x.dtype, OUT_TYPE=out.dtype)


@declares(Rope)
def rope(
    x: takes.FloatArray,
    cos: takes.FloatArray,
    sin: takes.FloatArray,
    *,
    interleaved: takes.Switch = False,
    inverse: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """Rotates pairs of x's last axis: (a, b) becomes (a * cos - b * sin, b * cos + a * sin).

    cos and sin broadcast to x's shape but for the last axis, which has one value for each of n
    pairs. Pair i is the elements i and n + i, or with `interleaved` 2i and 2i + 1. The rest of x is
    copied. `inverse` turns the other way, which is also the gradient. `out` may be x itself.

    If their last axis is x's own, as transformers has them, each result takes those at its place.
    """
