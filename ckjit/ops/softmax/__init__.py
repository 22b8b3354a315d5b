"""softmax and log-softmax."""

from typing import Annotated, Any

from ckjit.core import parameters as takes
from ckjit.launch.function import declares
from ckjit.rows.operation import RowOperation


class Softmax(RowOperation):
    template, state_reals, autocast = "softmax/softmax.hip", 2, "widens"

    def variant(self, options: Any) -> tuple[str | None, dict[str, Any]]:
        return "log" if options.log else None, {"IS_LOG": options.log}


@declares(Softmax)
def softmax(
    x: takes.FloatArray,
    axis: takes.AxisList = -1,
    *,
    log: takes.Switch = False,
    prologue: Annotated[str | None, takes.ExpressionIn("x")] = None,
    inputs: takes.Inputs = None,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """exp(x) / sum(exp(x)) over `axis`, or with `log` its logarithm.

    `prologue` is a C++ expression in x, whose value takes x's place. `inputs` gives its other
    names: numbers, or arrays that broadcast to x's shape. `out` may be x itself.
    """
