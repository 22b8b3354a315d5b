"""How the arrays of a quantised matrix stand for its elements."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ckjit.arrays.dtypes import BF16, FP8_TYPES, FP16, FP32, FP64, DType, to_dtype
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.support.arithmetic import ceil_div

Shape = tuple[int, ...]
WHOLE_AXIS = -1
PACKINGS = ("int4", "mxfp4")
CODES_IN_WORD, CODES_IN_VECTOR = 8, 32
VALUE_TYPES = (*FP8_TYPES, DType.int8, DType.uint8, DType.int4)
SCALE_TYPES = (FP32, FP16, BF16, FP64)
_ZERO_TYPES = (*VALUE_TYPES, DType.int16, DType.int32, DType.int64, *SCALE_TYPES)


class Coding(NamedTuple):
    """kernel_src/common/quantized.h describes the packed words."""

    block: tuple[int, int]
    """In the stored matrix."""
    packing: str | None = None
    length: int = 0
    """The codes in a stored row, if they are packed."""
    is_transposed: bool = False
    has_zero: bool = False
    has_positions: bool = False
    """Whether an array tells where in a stored row each element lies, as act-order needs."""

    @property
    def parts(self) -> list[str]:
        """The names of the arrays."""
        return ["values", "scale"] + ["zero"] * self.has_zero + ["positions"] * self.has_positions

    def slots(self, name: str) -> list[str]:
        """Returns those of the arrays of an argument. The values have the argument's own."""
        return [name] + [f"{name}.{part}" for part in self.parts[1:]]

    def turned(self, shape: Shape) -> Shape:
        """Returns a stored shape as the user sees it, or the other way."""
        return (*shape[:-2], shape[-1], shape[-2]) if self.is_transposed else tuple(shape)

    def shape_of(self, arrays: Sequence[Any]) -> Shape:
        """Returns the shape that the user sees."""
        stored = self.stored_shape(arrays[0].shape)
        return self.turned((*stored[:-1], arrays[-1].shape[0]) if self.has_positions else stored)

    def stored_shape(self, of_values: Shape) -> Shape:
        return (*of_values[:-1], self.length) if self.packing else tuple(of_values)

    def values_shape(self, stored: Shape) -> Shape:
        if not self.packing:
            return tuple(stored)
        vectors = ceil_div(stored[-1], CODES_IN_VECTOR)
        return (*stored[:-1], vectors * (CODES_IN_VECTOR // CODES_IN_WORD))

    def scale_shape(self, stored: Shape) -> Shape:
        down, across = (
            1 if self.block[at] == WHOLE_AXIS else ceil_div(stored[at], self.block[at])
            for at in (-2, -1)
        )
        return (*stored[:-2], down, across)

    def check_shapes(self, arrays: Sequence[Any], names: Sequence[str]) -> None:
        values = tuple(arrays[0].shape)
        require_matrices(values, names[0])
        stored = self.stored_shape(values)
        scale = self.scale_shape(stored)
        wanted = [self.values_shape(stored), scale] + [scale] * self.has_zero
        for at in range(len(wanted)):
            if tuple(arrays[at].shape) != wanted[at]:
                raise ArgumentError(
                    f"{names[at]} has the shape {tuple(arrays[at].shape)}; for {stored} in blocks "
                    f"of {self.block}, give it the shape {wanted[at]}"
                )
        if self.has_positions and len(arrays[-1].shape) != 1:
            raise ArgumentError(f"{names[-1]} has the shape {arrays[-1].shape}; give it one axis")

    def check_types(self, arrays: Sequence[Any], names: Sequence[str]) -> None:
        allowed: dict[str, Sequence[DType]] = {
            "values": [DType.int32] if self.packing else VALUE_TYPES,
            "scale": [DType.uint8] if self.packing == "mxfp4" else SCALE_TYPES,
            "zero": [DType.uint8] if self.packing else _ZERO_TYPES,
            "positions": [DType.int32],
        }
        for part, name, array in zip(self.parts, names, arrays, strict=True):
            if (dtype := to_dtype(array.dtype, name)) not in allowed[part]:
                listed = ", ".join(each.name for each in allowed[part])
                raise ArgumentTypeError(f"{name} is {dtype.name}; give it a type among {listed}")


def require_matrices(shape: Shape, argument: str) -> None:
    if len(shape) < 2:
        raise ArgumentError(
            f"{argument} has the shape {shape}, but blocks span two axes; pass {argument}[None]"
        )


def checked_block(given: Any, argument: str) -> tuple[int, int]:
    is_pair = isinstance(given, (tuple, list)) and len(given) == 2  # Old PyTorch traces no union.
    if not is_pair or not all(_is_integer(size) for size in given):
        raise ArgumentTypeError(
            f"{argument} is {given!r}; give a size for each of the last two axes, such as (1, 128)"
        )
    if not all(size == WHOLE_AXIS or 0 < size < 2**62 for size in given):
        raise ArgumentError(f"{argument} is {given!r}; give positive sizes, or -1 for a whole axis")
    return int(given[0]), int(given[1])


def _is_integer(size: Any) -> bool:
    if isinstance(size, int):
        return not isinstance(size, bool)
    return hasattr(size, "__index__")
