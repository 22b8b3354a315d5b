"""A Quantized in a manifest: its table under the entry's key `quantized`."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from ckjit.arrays.coding import PACKINGS, Coding, checked_block, require_matrices
from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.arrays.quantized import Quantized, assembled
from ckjit.core import checks
from ckjit.core.array_tables import checked_shape, read_array, read_dtype, to_table, with_known_keys
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.storage.lines import Table
from ckjit.targets import Target

_KEYS = ("format", "block", "transposed", "length", "values", "scale", "zero", "positions")


def read_quantized(name: str, given: Any, plain: Layout, entry: Table, target: Target) -> Quantized:
    """`plain` is what the entry says of the argument otherwise. Its shape and order count."""
    table = checked_table(given, f"quantized.{name}", _KEYS)
    if missing := [key for key in ("format", "block") if key not in table]:
        raise ArgumentError(f"quantized.{name} has no {missing[0]}")
    require_matrices(plain.shape, name)
    format = str(table["format"]).strip().lower()
    is_packed = format in PACKINGS and _type_in(table.get("values")) != "int4"
    is_transposed = checks.switch(table.get("transposed", _is_by_columns(plain)), "transposed")
    rows, columns = checked_block(table["block"], f"{name}'s block")
    coding = Coding(
        (columns, rows) if is_transposed else (rows, columns),
        format if is_packed else None,
        0,
        is_transposed,
        *(table.get(part, False) is not False for part in ("zero", "positions")),
    )
    if is_packed:
        length = table.get("length", coding.turned(plain.shape)[-1])
        coding = coding._replace(length=checked_shape(length, f"{name}'s length")[0])
    elif refused := [key for key in ("length", "positions") if key in table]:
        raise ArgumentError(f"quantized.{name} has {refused[0]}, which is for 4-bit formats")
    dtype = DType.int32 if is_packed else read_dtype(format, f"{name}'s format", target)
    natural = partial(_natural, coding, plain.shape, dtype)
    arrays = [
        read_array(slot, table.get(part, True), partial(natural, part), entry, target)
        for slot, part in zip(coding.slots(name), coding.parts, strict=True)
    ]
    return assembled(arrays, coding)


def quantized_table(name: str, coding: Coding, layouts: Layouts, copied: Collection[str]) -> Table:
    arrays = [layouts[slot] for slot in coding.slots(name)]
    shape, dtype = coding.shape_of(arrays), arrays[0].dtype
    table: Table = {"format": coding.packing or dtype.name}
    table["block"] = list(coding.turned(coding.block))
    if min(shape[-2:]) <= 1:  # The order does not show.
        table["transposed"] = coding.is_transposed
    if coding.packing and coding.length != coding.turned(shape)[-1]:
        table["length"] = coding.length
    for slot, part, layout in zip(coding.slots(name), coding.parts, arrays, strict=True):
        natural = None if layout.dtype is DType.int4 else _natural(coding, shape, dtype, part)
        value = to_table(layout, natural, slot in copied)
        if value is not True or part in ("zero", "positions"):
            table[part] = value
    return table


def checked_table(given: Any, what: str, keys: Collection[str]) -> Table:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{what} is {given!r}; give a table of {', '.join(keys)}")
    return with_known_keys(given, keys, f"a key of {what}")


def _natural(coding: Coding, shape: tuple[int, ...], values_type: DType, part: str) -> Layout:
    *outer, length = coding.turned(shape)
    if part == "positions":
        return Layout.row_major([length], DType.int32)
    stored = coding.stored_shape((*outer, length))
    if part == "values":
        return Layout.row_major(coding.values_shape(stored), values_type)
    if part == "zero":
        dtype = DType.uint8 if coding.packing else values_type
    else:
        dtype = DType.uint8 if coding.packing == "mxfp4" else FP32
    return Layout.row_major(coding.scale_shape(stored), dtype)


def _is_by_columns(layout: Layout) -> bool:
    return layout.strides[-2] < layout.strides[-1]


def _type_in(values: Any) -> Any:
    """int4 values that a user gave have a byte each."""
    return values.get("dtype") if isinstance(values, Mapping) else values
