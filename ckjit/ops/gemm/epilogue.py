"""What a product's kernels do to each sum: the Epilogue of kernel_src/tile/epilogue.h."""

from typing import NamedTuple

from ckjit.arrays.dtypes import FP32, FP64, DType
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core import axes, fusion
from ckjit.core.plan import ALPHA, BETA, Slot, Struct
from ckjit.jit.source import digest
from ckjit.ops.gemm.problem import GemmProblem, Matrix

_NAMED = ("scale_a", "scale_b", "bias")


class Epilogue(NamedTuple):
    problem: GemmProblem

    @property
    def real(self) -> DType:
        """fp64 also where integers are summed and returned, since it holds every int32."""
        total, out = self.problem.signature.sum, self.problem.c.dtype
        return FP64 if FP64 in (total, out) or not (total.is_float or out.is_float) else FP32

    @property
    def is_plain(self) -> bool:
        problem = self.problem
        return not (problem.extras or problem.activation or problem.epilogue)

    @property
    def suffix(self) -> str:
        """For a kernel's id."""
        rank = len(self.problem.batch_sizes)
        fused = "" if self.is_plain else f"_fused-{digest(self.definition)[:8]}"
        return f"_batched{rank}" * (rank > 1) + "_gated" * bool(self.problem.b.gate) + fused

    @property
    def definition(self) -> str:
        """C++ that defines Epilogue. A user's names appear only as one function's parameters."""
        problem, expression = self.problem, self.problem.epilogue
        parameters = "".join(f", Real {name}" for name in self._inputs)
        value = f'{expression.cpp}#line 1 "after the epilogue"\n' if expression else "acc"
        members = [self._type_of(name) for name in self._members]
        listed = ", ".join([problem.c.dtype.cpp, str(len(problem.batch_sizes)), *members])
        return (
            f"struct Fusion {{ using Real = {self.real.cpp}; "
            f"static constexpr bool kIsPlain = {str(self.is_plain).lower()}; "
            "static CKJIT_INLINE Real activate(Real x) "
            f"{{ return activation::{problem.activation or 'identity'}(x); }} "
            f"static CKJIT_INLINE Real express(Real acc{parameters}) {{ return ({value}); }} }}; "
            f"using Epilogue = FusedEpilogue<Fusion, {listed}>"
        )

    @property
    def struct(self) -> Struct:
        problem, code = self.problem, "d" if self.real is FP64 else "f"
        sizes = [word for size in problem.batch_sizes for word in axes.divisor_words(size, 64)]
        packed = Struct(tuple(("Q", word) for word in sizes)) + problem.c.struct
        packed += Struct(((code, ALPHA), (code, BETA)))
        for name in self._members:
            if array := self._array(name):
                packed += array.struct
            elif name in _NAMED:
                packed += Struct((("Q", 0),) * len(problem.c.struct.members))
            else:
                packed += Struct(((code, Slot(name)),))
        return packed + Struct((("Q", 0),))

    @property
    def _inputs(self) -> tuple[str, ...]:
        return self.problem.epilogue.inputs if self.problem.epilogue else ()

    @property
    def _members(self) -> list[str]:
        return [*_NAMED, *map(fusion.slot_name, self._inputs)]

    def _array(self, name: str) -> Matrix | None:
        return next((each for each in self.problem.extras if each.slot.name == name), None)

    def _type_of(self, name: str) -> str:
        rank = len(self.problem.batch_sizes)
        if array := self._array(name):
            by_row = str(array.row_stride != 0).lower()
            return f"Extra<{array.dtype.cpp}, {rank}, {by_row}, {self._along(array)}>"
        absent = f"Extra<Absent, {rank}, false, kConstant>"
        return absent if name in _NAMED else "Scalar<Fusion::Real>"

    def _along(self, array: Matrix) -> str:
        """A kernel takes as many elements at a time as make a vector of C."""
        width = VECTOR_BYTES // self.problem.c.dtype.itemsize
        steps = (array.length, array.row_stride, *array.batch_strides)
        if array.step == 1 and array.aligned and all(step % width == 0 for step in steps):
            return "kInVectors"
        return "kStrided" if array.step else "kConstant"
