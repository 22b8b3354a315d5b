"""An array in a manifest: true, a type's name, or a table."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.layout import Layout
from ckjit.arrays.transfer import copied_layout
from ckjit.arrays.views import integers
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.storage.lines import Table
from ckjit.targets import Target

MAX_ELEMENTS = 2**48
_KEYS = ("dtype", "shape", "strides", "aligned", "numpy")


def with_known_keys(table: Mapping[Any, Any], known: Iterable[str], what: str = "a key") -> Table:
    """In lower case."""
    found: Table = {}
    valid = list(known)
    for key, value in table.items():
        name = str(key).strip().lower().replace("-", "_")
        if name not in valid:
            raise unknown_choice(what, key, valid)
        if name in found:
            raise ArgumentError(f"{name} is given twice, in different spellings; keep one")
        found[name] = value
    return found


def read_dtype(value: Any, key: str, target: Target) -> DType:
    """fp8 is the architecture's own e4m3, or OCP's where it has none."""
    if isinstance(value, str) and value.strip().lower() in ("fp8", "f8", "float8"):
        return DType.e4m3fnuz if target.fp8_flavour == "fnuz" else DType.e4m3fn
    return to_dtype(value, key)


def read_array(
    name: str, value: Any, natural: Callable[[], Layout] | None, entry: Table, target: Target
) -> Layout:
    """A size in a table's shape may name one of the entry's, such as "m"."""
    if natural and value is True:
        return natural()
    if natural and isinstance(value, str):
        return natural()._replace(dtype=read_dtype(value, name, target))
    if not isinstance(value, Mapping):
        simpler = "true, false, a dtype or " * bool(natural)
        raise ArgumentTypeError(f"{name} is {value!r}; give {simpler}a table with dtype and shape")
    table = with_known_keys(value, _KEYS, f"a key of {name}")
    if natural:
        table = {"dtype": natural().dtype, "shape": natural().shape} | table
    if missing := [key for key in ("dtype", "shape") if key not in table]:
        raise ArgumentError(f"{name} has no {missing[0]}")

    sizes = table["shape"]
    if isinstance(sizes, list):
        sizes = [entry.get(it.strip().lower(), it) if isinstance(it, str) else it for it in sizes]
    layout = Layout.row_major(
        checked_shape(sizes, f"{name}'s shape"), read_dtype(table["dtype"], name, target)
    )
    strides = integers(table.get("strides", layout.strides), f"{name}'s strides")
    if len(strides) != len(layout.shape) or max(map(abs, strides), default=0) > MAX_ELEMENTS:
        raise ArgumentError(f"{name}'s strides are {strides}; give one to an axis, within 2^48")
    is_aligned, is_numpy = table.get("aligned", True), table.get("numpy", False)
    if not (isinstance(is_aligned, bool) and isinstance(is_numpy, bool)):
        raise ArgumentTypeError(f"{name}'s aligned and numpy are each true or false")
    layout = layout._replace(strides=strides, aligned=is_aligned)
    return copied_layout(layout) if is_numpy and target.platform != "cpu" else layout


def checked_shape(sizes: Any, key: str) -> tuple[int, ...]:
    shape = integers(sizes, key)
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise ArgumentError(f"{key} is {list(shape)}; give sizes from 0, for up to 2^48 elements")
    return shape


def to_table(layout: Layout, natural: Layout | None, is_copied: bool) -> Any:
    """`is_copied` is for a NumPy array that a GPU sees in another layout."""
    if natural and layout._replace(dtype=natural.dtype) == natural and not is_copied:
        return layout.dtype is natural.dtype or layout.dtype.name
    table: Table = {"dtype": layout.dtype.name, "shape": list(layout.shape)}
    if layout.strides != Layout.row_major(layout.shape, layout.dtype).strides:
        table["strides"] = list(layout.strides)
    if not layout.aligned:
        table["aligned"] = False
    return table | {"numpy": True} if is_copied else table
