"""A stack of matrices as it is stored: the QuantizedStack of kernel_src/common/quantized.h."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ckjit.arrays.coding import CODES_IN_WORD, Coding
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core.matrix import Matrix, divisors
from ckjit.core.matrix_walk import has_runs
from ckjit.core.plan import Slot, Struct
from ckjit.support.values import value_class


@value_class
class Stored:
    """A plain stack is one with no scale."""

    values: Matrix
    scale: Matrix | None = None
    zero: Matrix | None = None
    block: tuple[int, int] = (1, 1)
    """Along an axis that is one block it is 1, since the scale's stride there is 0."""
    packing: str | None = None
    is_turned: bool = False
    """Whether the codes are packed down the columns."""
    packed_length: int = 0
    positions: tuple[Slot, int] | None = None
    """With their stride."""

    @classmethod
    def of(
        cls, name: str, coding: Coding, layouts: Layouts, matrices: Mapping[str, Matrix]
    ) -> "Stored":
        """`matrices` has the strides of each of `parts_of`, as the user sees them."""
        parts = parts_of(name, coding, layouts)
        values, scale, *zero = (
            replace(matrices[key], rows=layout.shape[-2], length=layout.shape[-1])
            for key, layout in parts.items()
        )
        rows, columns = (
            size if blocks > 1 else 1
            for size, blocks in zip(
                coding.turned(coding.block), (scale.rows, scale.length), strict=True
            )
        )
        slot = f"{name}.positions"
        return cls(
            replace(values, slot=Slot(name)),
            scale,
            zero[0] if zero else None,
            (rows, columns),
            coding.packing,
            bool(coding.packing) and coding.is_transposed,
            coding.length,
            (Slot(slot), layouts[slot].strides[0]) if coding.has_positions else None,
        )

    @property
    def matrices(self) -> list[Matrix]:
        return [each for each in (self.values, self.scale, self.zero) if each]

    @property
    def transposed(self) -> "Stored":
        turned = self._with_each(lambda each: each.transposed)
        is_turned = bool(self.packing) and not self.is_turned
        return replace(turned, block=self.block[::-1], is_turned=is_turned)

    def with_batch_axes(self, count: int) -> "Stored":
        return self._with_each(lambda each: each.with_batch_axes(count))

    def _with_each(self, change: Callable[[Matrix], Matrix]) -> "Stored":
        scale, zero = (each and change(each) for each in (self.scale, self.zero))
        return replace(self, values=change(self.values), scale=scale, zero=zero)

    @property
    def varies_along_rows(self) -> bool:
        """Whether a row has several scales or zeros."""
        return any(each and each.step for each in (self.scale, self.zero))

    @property
    def has_runs(self) -> bool:
        """Whether a row is aligned runs of eight values, each within one block."""
        if self.is_turned or self.positions:
            return False
        is_whole = not self.varies_along_rows or self.block[1] % CODES_IN_WORD == 0
        return is_whole and (bool(self.packing) or has_runs(self.values, CODES_IN_WORD))

    @property
    def name(self) -> str:
        """For an id."""
        is_unpacked = self.values.dtype is DType.int4
        words = [self.packing or self.values.dtype.name + "bytes" * is_unpacked]
        words += [self.scale.dtype.name] if self.scale and self.packing != "mxfp4" else []
        words += [f"zero{self.zero.dtype.name}"] if self.zero else []
        return "-".join(words + ["turned"] * self.is_turned + ["ordered"] * bool(self.positions))

    @property
    def cpp(self) -> str:
        types = cpp_types(
            self.packing or self.values.dtype, self.scale.dtype if self.scale else None
        )
        types += f", {self.zero.dtype.cpp if self.zero else 'Absent'}"
        flags = f"{self.is_turned:d}, {bool(self.positions):d}"
        return f"QuantizedStack<{types}, {len(self.values.batch_strides)}, {flags}>"

    @property
    def struct(self) -> Struct:
        values = self.values.struct
        absent = Struct(values.formats, (0,) * len(values.members))
        scale, zero = (each.struct if each else absent for each in (self.scale, self.zero))
        positions = Struct("QqQ", (*(self.positions or (0, 0)), self.packed_length))
        return values + scale + zero + divisors(self.block) + positions


def cpp_types(values: str | DType, scale: DType | None) -> str:
    """Returns a Value and a Scale, from a format or the type of unpacked values."""
    if values == "mxfp4":
        return "Fp4Word, e8m0"
    value = (
        values.cpp
        if isinstance(values, DType)
        else "Int4Word"
        if values == "int4"
        else DType[values].cpp
    )
    return f"{value}, {scale.cpp if scale else 'Absent'}"


def parts_of(name: str, coding: Coding, layouts: Layouts) -> Layouts:
    """Returns the values, the scale and any zero of an argument, each as the user sees it."""
    found = {}
    for part in (each for each in coding.parts if each != "positions"):
        layout = layouts[f"{name}.{part}"]
        found[f"{name}.{part}"] = layout.transposed if coding.is_transposed else layout
    return found
