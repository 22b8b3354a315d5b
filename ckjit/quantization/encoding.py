"""The launches that quantise a stack: blocks.hip and encode.hip of kernel_src/quantize."""

from typing import NamedTuple

from ckjit.arrays.coding import CODES_IN_WORD, WHOLE_AXIS, Coding
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layouts
from ckjit.core import checks
from ckjit.core.matrix import Matrix, divisors, matrices_of
from ckjit.core.matrix_walk import THREADS, MatrixWalk, has_runs
from ckjit.core.plan import Launch, Plan, Slot, Struct
from ckjit.quantization.stored import Stored, parts_of
from ckjit.support.arithmetic import ceil_div, power_of_two_from
from ckjit.support.values import value_class
from ckjit.targets import Target

_MAXIMA = Slot("maxima")
_FEW_ITEMS, _MOST_ITEMS = 2, 8
_BLOCKS_TO_A_UNIT = 4


class Method(NamedTuple):
    algorithm: str
    """resident: a block's threads hold it, and encode it. twopass: x is read again."""
    width: int
    items: int = _MOST_ITEMS

    @property
    def name(self) -> str:
        return f"{self.algorithm}_{self.items}_vector{self.width}"


GENERAL = Method("twopass", 1)


@value_class
class Encoding:
    """Its rows are those along which the result is packed, or else lies in memory."""

    x: Matrix
    result: Stored
    block: tuple[int, int]
    """No larger than x."""
    batch_sizes: tuple[int, ...]

    @classmethod
    def of(
        cls, layouts: Layouts, coding: Coding, x: str = "x", is_general: bool = False
    ) -> "Encoding":
        layouts = layouts | {"out.values": layouts["out"]}
        stacks = {x: layouts[x], **parts_of("out", coding, layouts)}
        batch_sizes, matrices = matrices_of(stacks, is_general)
        data, result = matrices[x], Stored.of("out", coding, layouts, matrices)
        sides = zip(coding.turned(coding.block), (data.rows, data.length), strict=True)
        rows, columns = (max(1, side if it == WHOLE_AXIS else min(it, side)) for it, side in sides)
        if result.is_turned or not (result.packing or result.values.along_rows):
            return cls(data.transposed, result.transposed, (columns, rows), batch_sizes)
        return cls(data, result, (rows, columns), batch_sizes)

    @property
    def name(self) -> str:
        return f"{self.x.dtype.name}_to_{self.result.name}"

    def methods(self) -> list[Method]:
        """Returns those that can serve, the fastest first."""
        x, result = self.x, self.result
        width = CODES_IN_WORD if has_runs(x, CODES_IN_WORD) and result.has_runs else 1
        found = [Method("twopass", width), GENERAL]
        # Only encode.hip pads a packed row, and makes words of single elements.
        is_padded = result.packing and x.length != result.values.length * CODES_IN_WORD
        if self._is_wide and not (result.packing and (width == 1 or is_padded)):
            runs = self.block[0] * self.block[1] // width
            fitting = (it for it in (_FEW_ITEMS, _MOST_ITEMS) if runs <= it * THREADS)
            found[:0] = [Method("resident", width, items) for items in fitting]
        return list(dict.fromkeys(found))

    def plan(self, op: str, method: Method, target: Target, may_split: bool = True) -> Plan:
        x, scale, across = self.x, self._scale, ceil_div(self.block[1], method.width)
        blocks = MatrixWalk(self.batch_sizes, scale.rows, scale.length)
        batches = ceil_div(self.block[0] * across, method.items)
        parts = min(THREADS, power_of_two_from(batches)) if self._is_wide else 1
        room = _BLOCKS_TO_A_UNIT * target.compute_units * THREADS // max(1, blocks.size * parts)
        splits = max(1, min(room, batches // parts)) if may_split else 1
        runs = Struct("Q", (self.block[0],)) + divisors([across]) + Struct("qq", (x.rows, x.length))

        def measuring(which: str, parts: int, down: int = 1) -> Launch:
            id = f"{self.name}_{method.name}" + f"_{which.lower()}" * (which != "Resident")
            fixed = self._parameters(method) | {"PASS": f"k{which}", "ITEMS": method.items}
            kernel = blocks.kernel(op, "quantize/blocks.hip", _prefix(op) + id, **fixed)
            arguments = runs, x.struct, self.result.struct, _MAXIMA, parts.bit_length() - 1, splits
            return blocks.launch(kernel, *arguments, parts=parts, splits=down)

        if method.algorithm == "resident":
            return Plan((measuring("Resident", parts),))
        if splits == 1:
            return Plan((measuring("Whole", parts), self._encoding(op, method)))
        merging = measuring("Merge", min(THREADS, power_of_two_from(splits)))
        launches = measuring("Split", parts, splits), merging, self._encoding(op, method)
        return Plan(launches, {_MAXIMA: splits * blocks.size * self._real.itemsize})

    @property
    def _is_wide(self) -> bool:
        """If not, neighbouring threads take neighbouring blocks, to read adjacent memory."""
        return self.block[1] * self.x.dtype.itemsize >= VECTOR_BYTES or self.block[0] == 1

    @property
    def _scale(self) -> Matrix:
        assert self.result.scale, "the result is quantised"
        return self.result.scale

    @property
    def _real(self) -> DType:
        return checks.real_type(self.x.dtype, self._scale.dtype)

    def _parameters(self, method: Method) -> dict[str, object]:
        types = {"X_TYPE": self.x.dtype, "REAL_TYPE": self._real}
        return {"STACK": self.result.cpp, "WIDTH": method.width, **types}

    def _encoding(self, op: str, method: Method) -> Launch:
        values = self.result.values
        runs = values.length if self.result.packing else values.length // method.width
        walk = MatrixWalk(self.batch_sizes, values.rows, runs)
        id = f"{_prefix(op)}{self.name}_values_vector{method.width}"
        kernel = walk.kernel(op, "quantize/encode.hip", id, **self._parameters(method))
        return walk.launch(kernel, self.x.struct, self.result.struct, self.x.length)


def _prefix(op: str) -> str:
    return "quantize_" * (op != "quantize")
