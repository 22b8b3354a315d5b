"""What the references of the products share."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.arrays.dtypes import FP8_TYPES, to_dtype
from ckjit.core.reference import Array, HostCall
from ckjit.errors import ArgumentError
from ckjit.quantization.formats import canonical_format
from ckjit.storage.lines import Table

WeightFormat = Annotated[
    str, typer.Option("--weights", help="Quantised weights: an fp8 type, int8, int4 or mxfp4.")
]
GroupSize = Annotated[int, typer.Option(help="Of k, for each scale of theirs; -1 for all.")]
# NVIDIA's matrix cores keep about 14 bits of a sum of fp8 products.
_FP8_ERROR = 2.0**-12


def error_share(call: HostCall, name: str) -> float:
    """Returns a bound on the error of a product with this operand, as a share of its size."""
    dtype = to_dtype(call.arrays[name].dtype, name)
    if dtype in FP8_TYPES:
        return _FP8_ERROR
    return call.error_share(
        name if dtype.is_float or not call.options.quantized else f"{name}.scale"
    )


def bounded_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Returns a @ b, and a bound on the size of its terms."""
    return a @ b, np.sqrt((a * a).sum(-1, keepdims=True) * (b * b).sum(-2, keepdims=True))


def on_host(call: HostCall, a: Array, b: Array) -> tuple[Array, Array]:
    """The same, from and to NumPy's arrays."""
    value, size = bounded_product(call.widen(a), call.widen(b))
    return np.asarray(value), np.asarray(size)


def gated(product: tuple[Any, Any], gate: tuple[Any, Any]) -> tuple[Any, Any]:
    """The same for the two multiplied."""
    (value, size), (factor, factor_size) = product, gate
    return factor * value, abs(factor) * size + abs(value) * factor_size


def quantized_weights(
    format: str, group_size: int, names: list[str], k_axis: int
) -> tuple[str, Table]:
    """Returns the words for a workload's title, and its keys."""
    if not format:
        if group_size != 128:
            raise ArgumentError("--group-size is for quantised weights; give --weights too")
        return "", {}
    format, block = canonical_format(format, "--weights"), [1, 1]
    block[k_axis] = group_size
    table = {"format": format, "block": block}
    return f" with {format} weights", {"quantized": dict.fromkeys(names, table)}
