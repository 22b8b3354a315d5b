"""The cross-entropy of logits and class indices, forward and backward."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.operation import Result
from ckjit.core.plan import OUT, Plan, Slot
from ckjit.core.sharding import Sharding
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.launch.function import declares
from ckjit.ops.cross_entropy.totals import LOSSES, classes_of, total
from ckjit.rows.operation import RowOperation
from ckjit.rows.problem import RowProblem, Traits
from ckjit.targets import Target

_REDUCTIONS = ("mean", "sum", "none")
_INDEX_TYPES = (DType.int64, DType.int32, DType.int16, DType.uint16, DType.uint8)
_SMOOTHING, _DIVISOR, _WEIGHT_SUM = map(Slot, ("label_smoothing", "divisor", "weight_sum"))


def _reduction(given: Any, argument: str) -> str:
    if (name := given.strip().lower() if isinstance(given, str) else "") not in _REDUCTIONS:
        raise unknown_choice(argument, given, _REDUCTIONS)
    return name


def _index(given: Any, argument: str) -> int:
    if not -(2**63) <= (index := checks.integer(given, argument)) < 2**63:
        raise ArgumentError(f"{argument} is beyond int64, so no target can have it")
    return index


Targets = Annotated[Any, takes.ArrayKind(_INDEX_TYPES)]
Index = Annotated[int, takes.Scalar(_index, "int")]
Smoothing = Annotated[float, takes.Scalar(partial(checks.share, "the share to spread"))]
Reduction = Annotated[str, takes.Option(_reduction, "str")]


class _OverClasses(RowOperation):
    data, shared_by_rows = "logits", ("weight",)

    def row_axes(self, shape: tuple[int, ...], options: Any) -> list[int]:
        return [len(shape) - 1]

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        if not (shape := layouts["logits"].shape):
            raise ArgumentError("logits has no axes; give the classes as its last")
        rows = shape[:-1], "that of logits less the last axis, which is the classes'"
        wanted = {"target": rows, "lse": rows, "weight": (shape[-1:], "one value for each class")}
        wanted["dloss"] = rows if options.reduction == "none" else ((), "that of the loss")
        for name in filter(layouts.get, wanted):
            checks.require_shape(layouts[name], name, *wanted[name])

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        return iter(()) if options.reduction == "mean" else super().shardings(layouts, options)

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        if name == "target":
            classes = min(layouts["logits"].shape[-1], np.iinfo(layouts[name].dtype.numpy).max)
            return np.abs(drawn.astype(np.int64)) * 7919 % max(1, classes)
        return np.abs(drawn) + 0.5 if name in ("weight", "lse") else drawn


class CrossEntropy(_OverClasses):
    template, state_reals, autocast = "cross_entropy/losses.hip", 4, "widens"
    arrays = ("logits", "weight", "target", "losses", "lse")
    one_for_each_row = ("target", "losses", "lse")
    traits = Traits(writes=False, gathers=("weight",), peels=True, best_items=4)
    works_in_place = frozenset()

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        logits = layouts["logits"]
        out = Result(
            logits.shape[:-1] if options.reduction == "none" else (), dtype or logits.dtype
        )
        lse = Result(logits.shape[:-1], checks.real_type(logits.dtype, out.dtype))
        return {"out": out, "lse": lse} if options.return_lse else {"out": out}

    def describe(self, layouts: Layouts, options: Any) -> RowProblem:
        logits, losses = layouts["logits"], layouts["out"]
        if options.reduction != "none":
            losses = Layout.row_major(
                logits.shape[:-1], checks.real_type(logits.dtype, losses.dtype)
            )
        return super().describe(layouts | {"losses": losses}, options)

    def typed_arrays(self) -> list[str]:
        return ["logits", "weight", "target", "losses"]

    def start_of_id(self, problem: RowProblem) -> str:
        return super().start_of_id(problem) + "_in-fp64" * (problem.real is DType.fp64)

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        losses = OUT if problem.options.reduction == "none" else LOSSES
        return Slot("logits"), Slot("target"), losses, Slot("lse"), classes_of(problem), _SMOOTHING

    def with_other_launches(self, plan: Plan, problem: RowProblem, target: Target) -> Plan:
        if problem.options.reduction == "none":
            return plan
        divides = problem.options.reduction == "mean"
        losses = Plan((), {LOSSES: problem.layouts["losses"].nbytes})
        dtype = problem.layouts["out"].dtype
        return plan.then(losses).then(total(problem, "losses", divides, OUT, dtype, target))


class CrossEntropyBackward(_OverClasses):
    template, state_reals = "cross_entropy/backward.hip", 0
    arrays = ("logits", "weight", "out", "target", "lse", "dloss")
    one_for_each_row = ("target", "lse", "dloss")
    traits = Traits(measures=False, gathers=("weight",), peels=True)
    works_in_place = frozenset({("out", "logits")})

    def typed_arrays(self) -> list[str]:
        return list(self.arrays)

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        arrays = map(Slot, ("logits", "out", "target", "lse", "dloss"))
        return *arrays, _DIVISOR, _WEIGHT_SUM, classes_of(problem), _SMOOTHING

    def with_other_launches(self, plan: Plan, problem: RowProblem, target: Target) -> Plan:
        real = problem.real
        for slot, is_needed, terms in (
            (_DIVISOR, problem.options.reduction == "mean", None),
            (_WEIGHT_SUM, "weight" in problem.layouts, "weight"),
        ):
            if is_needed:
                first = total(problem, terms, terms is None, slot, real, target)
                plan = Plan((), {slot: real.itemsize}).then(first).then(plan)
        return plan


@declares(CrossEntropy)
def cross_entropy(
    logits: takes.FloatArray,
    target: Targets,
    *,
    weight: takes.FloatArray = None,
    ignore_index: Index = -100,
    label_smoothing: Smoothing = 0,
    reduction: Reduction = "mean",
    return_lse: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """The loss -log(softmax(logits)[target]), where the classes are the last axis of `logits`.

    `weight`, `ignore_index`, `label_smoothing` and `reduction` (mean, sum or none) are PyTorch's.
    Any other target that is no class gives NaN. With `return_lse` the result is (loss, lse), where
    lse is each row's logsumexp, which cross_entropy_backward needs.
    """


@declares(CrossEntropyBackward)
def cross_entropy_backward(
    dloss: takes.FloatArray,
    logits: takes.FloatArray,
    target: Targets,
    lse: takes.FloatArray,
    *,
    weight: takes.FloatArray = None,
    ignore_index: Index = -100,
    label_smoothing: Smoothing = 0,
    reduction: Reduction = "mean",
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """The gradient of cross_entropy's logits, given that of its loss and the lse that it returned.

    The other arguments are those of the forward call. `out` may be `logits` itself.
    """
