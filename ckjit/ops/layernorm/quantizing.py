"""A norm with a Quantized result: from its own kernel, or else by way of workspace."""

from dataclasses import dataclass, replace

from ckjit.arrays.coding import CODES_IN_VECTOR, CODES_IN_WORD, PACKINGS
from ckjit.arrays.dtypes import FP64
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.listed import ListedInstance
from ckjit.core.plan import OUT, Plan, Slot
from ckjit.core.quantized import OUT_SCALE
from ckjit.quantization.encoding import GENERAL, Encoding
from ckjit.quantization.formats import coding_of
from ckjit.quantization.stored import cpp_types
from ckjit.rows.operation import RowInstance
from ckjit.rows.problem import RowProblem
from ckjit.targets import Target

_NORMALISED, _VALUES = Slot("normalised"), "out.values"


def as_normalised(layouts: Layouts) -> Layouts:
    """Returns them with `out` as it is before it is quantised."""
    x = layouts["x"]
    return layouts | {"out": Layout.row_major(x.shape, x.dtype), _VALUES: layouts["out"]}


def quantizer(problem: RowProblem) -> tuple[str, str]:
    """Returns its words in an id, and its type, of kernel_src/rows/quantizing.h."""
    format, scale, columns = (
        problem.options.quantize,
        problem.layouts[OUT_SCALE].dtype,
        _columns(problem),
    )
    words = f"to-{format}-{scale.name}_block{columns or '-row'}"
    return words, f"Quantizer<{cpp_types(format, scale)}, {columns}>"


def _columns(problem: RowProblem) -> int:
    """Of a block, or 0 if that is the whole row."""
    return int(0 if problem.layouts[OUT_SCALE].shape[-1] == 1 else problem.options.block[1])


def without_quantizer(problem: RowProblem) -> RowProblem:
    return replace(problem, options=problem.options._replace(quantize=None))


def can_fuse(instance: RowInstance, problem: RowProblem) -> bool:
    tiling, options, x = instance.tiling, problem.options, problem.data
    values, scale = problem.layouts[_VALUES], problem.layouts[OUT_SCALE]
    rows, columns = options.block[0], _columns(problem)
    has_own_blocks = not columns or (
        columns.bit_count() == 1 and tiling.width <= columns <= tiling.width * tiling.parts
    )
    fills_words = tiling.width == CODES_IN_WORD and problem.length % CODES_IN_VECTOR == 0
    return bool(
        (tiling.kind, tiling.side_by_side, rows, options.axis)
        == ("resident", 1, 1, (len(x.shape) - 1,))
        and has_own_blocks
        and problem.length > 0
        and (options.quantize not in PACKINGS or fills_words)
        and values.aligned
        and values.is_row_major()
        and scale.is_row_major()
        and (scale.dtype is not FP64 or x.dtype is FP64)
    )


@dataclass(frozen=True, repr=False)
class ThenQuantized(ListedInstance[RowProblem]):
    norm: RowInstance

    @property
    def algorithm(self) -> str:
        return self.norm.algorithm

    @property
    def threads(self) -> int:
        return self.norm.threads

    def plan(self, problem: RowProblem, target: Target, compute_units: int) -> Plan:
        plan = self.norm.plan(without_quantizer(problem), target, compute_units)
        return then_quantized(plan, problem, target, is_general=False)


def then_quantized(plan: Plan, problem: RowProblem, target: Target, is_general: bool) -> Plan:
    layouts, options = problem.layouts, problem.options
    stacks = {
        "out": layouts[_VALUES],
        OUT_SCALE: layouts[OUT_SCALE],
        _NORMALISED.name: layouts["out"],
    }
    coding = coding_of(problem.data.shape, options.quantize, options.block)
    encoding = Encoding.of(stacks, coding, _NORMALISED.name, is_general)
    method = GENERAL if is_general else encoding.methods()[0]
    first = plan.renamed({OUT.name: _NORMALISED.name}).then(
        Plan((), {_NORMALISED: layouts["out"].nbytes})
    )
    return first.then(encoding.plan(problem.op, method, target, may_split=not is_general))
