"""softmax and log-softmax, forward and backward."""

from typing import Annotated, Any, ClassVar

from ckjit.core import parameters as takes
from ckjit.launch.function import declares
from ckjit.rows.operation import RowOperation
from ckjit.rows.problem import RowProblem, Traits


class Softmax(RowOperation):
    template, state_reals = "softmax/softmax.hip", 2
    autocast: ClassVar[str | None] = "widens"
    traits = Traits(peels=True, best_items=4)

    def variant(self, problem: RowProblem) -> tuple[str | None, dict[str, Any]]:
        is_log = problem.options.log
        return "log" if is_log else None, {"IS_LOG": is_log}


class SoftmaxBackward(Softmax):
    template, state_reals, autocast = "softmax/backward.hip", 1, None
    arrays, traits = ("y", "dy", "out"), Traits(also_holds=("dy",), peels=True)
    works_in_place = frozenset({("out", "y"), ("out", "dy")})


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


@declares(SoftmaxBackward)
def softmax_backward(
    dy: takes.FloatArray,
    y: takes.FloatArray,
    axis: takes.AxisList = -1,
    *,
    log: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """The gradient of softmax's x, given its result y and that result's gradient dy.

    It has y's type. `out` may be dy or y itself.
    """
