"""The formats that ckjit quantises to, and the results that each gives."""

from typing import Annotated, Any

from ckjit.arrays.coding import PACKINGS, WHOLE_AXIS, Coding, Shape, checked_block, require_matrices
from ckjit.arrays.dtypes import FP8_TYPES, DType, is_dtype
from ckjit.arrays.layout import Layout
from ckjit.core import checks
from ckjit.core.operation import Result
from ckjit.core.parameters import Option
from ckjit.core.quantized import OUT_SCALE
from ckjit.errors import ArgumentTypeError, unknown_choice

_UNPACKED = (*FP8_TYPES, DType.int8)
FORMATS = (*(each.name for each in _UNPACKED), *PACKINGS)
_BY_FULL_NAME = {each.full_name: each.name for each in _UNPACKED}


def canonical_format(given: Any, argument: str) -> str:
    """From a name, or a type of NumPy's or PyTorch's."""
    if is_dtype(given):
        given = getattr(given, "name", None) or getattr(given, "__name__", None) or str(given)
    name = str(given).strip().lower().removeprefix("torch.")
    if (name := _BY_FULL_NAME.get(name, name)) not in FORMATS:
        raise unknown_choice(argument, given, FORMATS)
    return name


Format = Annotated[Any, Option(canonical_format, "str")]
OptionalFormat = Annotated[Any, Option(canonical_format, "str?")]
Block = Annotated[Any, Option(checked_block, "int[]")]
OptionalBlock = Annotated[Any, Option(checked_block, "int[]?")]


def coding_of(shape: Shape, format: str, block: tuple[int, int]) -> Coding:
    """Codes are packed along a block's longer side, since that is the one that a product sums."""
    require_matrices(shape, "x")
    if format not in PACKINGS:
        return Coding(block)
    rows, columns = block
    if columns != WHOLE_AXIS and (rows == WHOLE_AXIS or rows > columns):
        return Coding((columns, rows), format, shape[-2], True)
    return Coding(block, format, shape[-1])


def quantized_results(
    x: Layout, format: str, block: tuple[int, int], scale_type: DType | None
) -> dict[str, Result]:
    """Returns the values and the scale. Values of 8 bits lie in memory as x does."""
    coding = coding_of(x.shape, format, block)
    stored = coding.turned(x.shape)
    values = Result(coding.values_shape(stored), DType.int32)
    if format == "mxfp4":
        if scale_type not in (None, DType.uint8):
            raise ArgumentTypeError("dtype is the scales' type, which mxfp4 fixes; leave it out")
        scale_type = DType.uint8
    elif format != "int4":
        values = Result(x.shape, DType[format], like="x")
    scale = Result(coding.scale_shape(stored), scale_type or checks.real_type(x.dtype))
    return {"out": values, OUT_SCALE: scale}
