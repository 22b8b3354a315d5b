"""reduce's float64 reference, sample calls and flags."""

from functools import partial
from typing import Annotated, Any

import numpy as np
import typer

from ckjit.core.checks import reduced_axes
from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)
from ckjit.ops.reduce.reducers import EXTREMES, INDEX_OPS, OPS, canonical_op

Reduced = Annotated[str | None, typer.Option("-R", help="The axes to reduce; else all.")]
Op = Annotated[str, typer.Option(help=", ".join(OPS) + ".")]
Indices = Annotated[bool, typer.Option("--indices", help="For min, max and absmax.")]


class ReduceReference(Reference):
    samples = (
        {"shape": [12, 200], "axis": [1]},
        {"shape": [6, 5, 16], "op": "mean", "axis": [0], "keepdims": True, "alpha": 3, "beta": 2},
        {"shape": [12, 200], "op": "max", "axis": [1], "indices": True, "propagate_nan": False},
        {"shape": [12, 200], "op": "var", "ddof": 1, "out_dtype": "fp32"},
    )

    def workload(
        self,
        lengths: Lengths = "16,64,32,960",
        axes: Reduced = None,
        op: Op = "sum",
        indices: Indices = False,
    ) -> Workload:
        """A reduction over some axes."""
        shape, op = integer_list(lengths, "-D"), canonical_op(op)
        reduced = tuple(range(len(shape))) if axes is None else integer_list(axes, "-R")
        return Workload.over(f"reduce {op}", shape, reduced, op=op, axis=reduced, indices=indices)

    def comparisons(self, side: int) -> list[Comparison]:
        over = partial(self.workload, f"{side},{side}")
        return [
            Comparison(over("1"), "bf16", lambda _, x: x.sum(1)),
            Comparison(over("0"), "bf16", lambda _, x: x.sum(0)),
            Comparison(over("1", "argmax"), "fp32", lambda _, x: x.argmax(1)),
        ]

    def expected(self, call: HostCall) -> list[Expected]:
        options, scalars, given = call.options, call.scalars, call.arrays["x"]
        reduced = sorted(reduced_axes(options.axis, given.shape))
        kept = [at for at in range(given.ndim) if options.keepdims or at not in reduced]
        shape = [1 if axis in reduced else given.shape[axis] for axis in kept]
        rows = call.widen(np.moveaxis(given, reduced, range(-len(reduced), 0)).reshape(*shape, -1))
        share, op = call.error_share("x"), options.op
        if op in EXTREMES + INDEX_OPS:
            rows = np.abs(rows) if op == "absmax" else rows
            which = "min" if op.endswith("min") else "max"
            places = Expected(getattr(rows, f"arg{which}")(-1), 0)
            if op in INDEX_OPS:
                return [places]
            exact, size, others = getattr(rows, which)(-1), 0, [places] * options.indices
        else:
            (exact, size), others = _arithmetic(op, rows, scalars["ddof"]), []
        added = scalars["beta"] * call.widen(call.arrays["out"]) if scalars["beta"] else 0
        error = share * (abs(scalars["alpha"]) * size + abs(added))
        return [Expected(exact * scalars["alpha"] + added, error), *others]


def _arithmetic(op: str, rows: Any, ddof: float) -> tuple[Any, Any]:
    """Returns the result, and the size of the terms that it adds up."""
    if op in ("sum", "mean"):
        return getattr(rows, op)(-1), getattr(np.abs(rows), op)(-1)
    if op == "prod":
        return rows.prod(-1), 0
    if op == "logsumexp":
        greatest = rows.max(-1, keepdims=True)
        exact = np.log(np.exp(rows - greatest).sum(-1)) + greatest.sum(-1)
        return exact, 1 + np.abs(exact)
    if op in ("norm1", "norm2"):
        exact = np.abs(rows).sum(-1) if op == "norm1" else np.sqrt(np.square(rows).sum(-1))
        return exact, exact
    centred = rows - rows.mean(-1, keepdims=True)
    exact, size = (np.square(each).sum(-1) / (rows.shape[-1] - ddof) for each in (centred, rows))
    return (np.sqrt(exact), np.sqrt(size)) if op == "std" else (exact, size)
