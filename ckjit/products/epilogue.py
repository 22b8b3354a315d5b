"""What a product's kernels do to each sum: the Epilogue of kernel_src/tile/epilogue.h."""

from functools import lru_cache
from typing import Any, NamedTuple

from ckjit.arrays.dtypes import FP32, FP64, DType
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core import axes, fusion
from ckjit.core.fusion import Expression
from ckjit.core.matrix import Matrix
from ckjit.core.plan import ALPHA, BETA, Slot, Struct
from ckjit.jit.source import digest
from ckjit.products.problem import GemmProblem

_NAMED = ("scale_a", "scale_b", "bias")


class Epilogue(NamedTuple):
    problem: GemmProblem

    @property
    def real(self) -> DType:
        """fp64 also where integers are summed and returned, since it holds every int32."""
        total, out = self.problem.signature.sum, self.problem.c.dtype
        return FP64 if FP64 in (total, out) or not (total.is_float or out.is_float) else FP32

    @property
    def suffix(self) -> str:
        """For a kernel's id."""
        return self.texts[0]

    @property
    def definition(self) -> str:
        """C++ that defines Epilogue."""
        return self.texts[1]

    @property
    def texts(self) -> tuple[str, str]:
        """The suffix and the definition."""
        problem = self.problem
        arrays = tuple([(each.slot.name, self._type_of(each)) for each in problem.extras])
        shape = len(problem.batch_sizes), problem.products
        return _texts(
            self.real, problem.c.dtype, *shape, arrays, problem.activation, problem.epilogue
        )

    @property
    def struct(self) -> Struct:
        problem, code = self.problem, "d" if self.real is FP64 else "f"
        members: list[Any] = []
        for size in problem.batch_sizes:
            members += axes.divisor_words(size, 64)
        c = problem.c.struct
        formats = "Q" * len(members) + c.formats + code * 2
        members += *c.members, ALPHA, BETA
        for name in _members(problem.epilogue):
            if problem.extras and (array := self._array(name)):
                formats += c.formats
                members += array.struct.members
            elif name in _NAMED:
                formats += c.formats
                members += [0] * len(c.members)
            else:
                formats += code
                members.append(Slot(name))
        return Struct(formats + "Q", (*members, 0))

    def _array(self, name: str) -> Matrix | None:
        return next((each for each in self.problem.extras if each.slot.name == name), None)

    def _type_of(self, array: Matrix) -> str:
        rank, by_row = len(array.batch_strides), str(array.row_stride != 0).lower()
        steps = "true, kStrided" if self.problem.is_general else f"{by_row}, {self._along(array)}"
        return f"Extra<{array.dtype.cpp}, {rank}, {steps}>"

    def _along(self, array: Matrix) -> str:
        """A kernel takes as many elements at a time as make a vector of C."""
        width = VECTOR_BYTES // self.problem.c.dtype.itemsize
        steps = (array.length, array.row_stride, *array.batch_strides)
        if array.step == 1 and array.aligned and all(step % width == 0 for step in steps):
            return "kInVectors"
        return "kStrided" if array.step else "kConstant"


def _members(expression: Expression | None) -> tuple[str, ...]:
    return (*_NAMED, *map(fusion.slot_name, expression.inputs)) if expression else _NAMED


@lru_cache(maxsize=1024)
def _texts(
    real: DType,
    out: DType,
    rank: int,
    products: int,
    arrays: tuple[tuple[str, str], ...],
    activation: str | None,
    expression: Expression | None,
) -> tuple[str, str]:
    """A user's names appear only as one function's parameters."""
    is_plain = not (arrays or activation or expression)
    parameters = "".join(f", Real {name}" for name in expression.inputs) if expression else ""
    value = f'{expression.cpp}#line 1 "after the epilogue"\n' if expression else "acc"
    types = dict.fromkeys(_NAMED, f"Extra<Absent, {rank}, false, kConstant>") | dict(arrays)
    members = [types.get(name, "Scalar<Fusion::Real>") for name in _members(expression)]
    definition = (
        f"struct Fusion {{ using Real = {real.cpp}; "
        f"static constexpr bool kIsPlain = {str(is_plain).lower()}; "
        "static CKJIT_INLINE Real activate(Real x) "
        f"{{ return activation::{activation or 'identity'}(x); }} "
        f"static CKJIT_INLINE Real express(Real acc{parameters}) {{ return ({value}); }} }}; "
        f"using Epilogue = FusedEpilogue<Fusion, {', '.join([out.cpp, str(rank), *members])}>"
    )
    fused = "" if is_plain else f"_fused-{digest(definition)[:8]}"
    return f"_batched{rank}" * (rank > 1) + "_gated" * (products > 1) + fused, definition
