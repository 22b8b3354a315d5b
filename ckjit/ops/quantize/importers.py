"""The 4-bit layouts of checkpoints, each to a Quantized of the shape (N, K)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckjit.arrays import transfer
from ckjit.arrays.call import Call
from ckjit.arrays.coding import CODES_IN_VECTOR, CODES_IN_WORD, SCALE_TYPES, WHOLE_AXIS, Coding
from ckjit.arrays.creation import tensor
from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.layout import Layout
from ckjit.arrays.libraries import library_of
from ckjit.arrays.quantized import Quantized, assembled
from ckjit.arrays.views import integers
from ckjit.core import checks
from ckjit.errors import ArgumentError
from ckjit.ops.quantize.repack import repack
from ckjit.support.arithmetic import ceil_div, power_of_two_from, round_up

_WORDS = (DType.int32, DType.uint32)
_MXFP4_GROUP = 32
# Groups are padded to the largest. A shard of an act-order layer grows a few times at most.
_MOST_PADDING = 64


def from_gptq(
    qweight: Any, scales: Any, qzeros: Any, g_idx: Any, version: int, group_size: int | None
) -> Quantized:
    if checks.integer(version, "version") not in (1, 2):
        raise ArgumentError(f"version is {version}; give 1, whose zeros are stored less one, or 2")
    groups, n = _shape(scales, "scales", SCALE_TYPES, "(G, N)")
    k = CODES_IN_WORD * _shape(qweight, "qweight", _WORDS, "(K / 8, N)")[0]
    of_each = None if g_idx is None else _checked_groups(g_idx, k, groups)
    k = k if of_each is None else len(of_each)
    _require(qweight, "qweight", _WORDS, (ceil_div(k, CODES_IN_WORD), n))
    _require(qzeros, "qzeros", _WORDS, (groups, ceil_div(n, CODES_IN_WORD)))
    if group_size is not None:
        group_size = _checked_group_size(group_size, k, groups)

    order, positions = None, []
    if of_each is None:
        size = group_size or _group_size(k, groups, may_be_partial=True)
    else:
        size = max(1, int(np.bincount(of_each).max(initial=0)))
        if ceil_div(k, size) != groups or (of_each != np.arange(k) // size).any():
            size, order, places = _sorted_by_group(of_each, size, groups)
            positions = [_beside(qweight, places)]
    values = repack(qweight.T, n, k, order=order)
    zero = repack(qzeros.T, n, groups, down=True, offset=int(version == 1), as_bytes=True)
    length = k if order is None else len(order)
    coding = Coding((1, size), "int4", length, has_zero=True, has_positions=bool(positions))
    return assembled([values, scales.T, zero, *positions], coding)


def from_awq(qweight: Any, scales: Any, qzeros: Any) -> Quantized:
    groups, n = _shape(scales, "scales", SCALE_TYPES, "(G, N)")
    k, _ = _shape(qweight, "qweight", _WORDS, "(K, N / 8)")
    _require(qweight, "qweight", _WORDS, (k, ceil_div(n, CODES_IN_WORD)))
    _require(qzeros, "qzeros", _WORDS, (groups, ceil_div(n, CODES_IN_WORD)))
    coding = Coding((1, _group_size(k, groups)), "int4", k, has_zero=True)
    values = repack(qweight.T, n, k, down=True, interleaved=True)
    zero = repack(qzeros.T, n, groups, down=True, interleaved=True, as_bytes=True)
    return assembled([values, scales.T, zero], coding)


def from_compressed_tensors(packed: Any, scale: Any, shape: Any, zero_point: Any) -> Quantized:
    given = _on_host(shape, "weight_shape").tolist() if hasattr(shape, "shape") else shape
    sizes = integers(given, "weight_shape")
    if len(sizes) != 2 or min(sizes) < 0:
        raise ArgumentError(f"weight_shape is {sizes}; give the weight's two sizes, (N, K)")
    (n, k), (_, groups) = sizes, _shape(scale, "weight_scale", SCALE_TYPES, "(N, G)")
    _require(packed, "weight_packed", _WORDS, (n, ceil_div(k, CODES_IN_WORD)))
    _require(scale, "weight_scale", SCALE_TYPES, (n, groups))
    coding = Coding((1, _group_size(k, groups)), "int4", k, has_zero=zero_point is not None)
    zeros = []
    if zero_point is not None:
        _require(zero_point, "weight_zero_point", _WORDS, (ceil_div(n, CODES_IN_WORD), groups))
        zeros = [repack(zero_point, n, groups, down=True, as_bytes=True)]
    return assembled([repack(packed, n, k), scale, *zeros], coding)


def from_mxfp4(blocks: Any, scales: Any) -> Quantized:
    *outer, n, groups = _shape(scales, "scales", [DType.uint8], "(N, K / 32)", may_be_stack=True)
    _require(blocks, "blocks", [DType.uint8], (*outer, n, groups, _MXFP4_GROUP // 2))
    k = groups * _MXFP4_GROUP
    values = repack(blocks.reshape((*outer, n, k // 2)), n, k)
    return assembled([values, scales], Coding((1, _MXFP4_GROUP), "mxfp4", k))


def _shape(
    array: Any, name: str, dtypes: Any, form: str, may_be_stack: bool = False
) -> tuple[int, ...]:
    shape = _typed_shape(array, name, dtypes)
    if len(shape) < 2 or (len(shape) > 2 and not may_be_stack):
        raise ArgumentError(f"{name} has the shape {shape}; give it the shape {form}")
    return shape


def _require(array: Any, name: str, dtypes: Any, wanted: tuple[int, ...]) -> None:
    if (shape := _typed_shape(array, name, dtypes)) != wanted:
        raise ArgumentError(
            f"{name} has the shape {shape}; for 4-bit codes beside the other arrays, give it the "
            f"shape {wanted}"
        )


def _typed_shape(array: Any, name: str, dtypes: Any) -> tuple[int, ...]:
    library_of(array, name)
    checks.require_type(to_dtype(array.dtype, name), name, dtypes)
    return tuple(array.shape)


def _group_size(k: int, groups: int, may_be_partial: bool = False) -> int:
    """Groups are equal, or else a power of two with a partial one last."""
    if groups == 1:
        return WHOLE_AXIS
    even = max(1, ceil_div(k, max(1, groups)))
    sizes = dict.fromkeys([even] * (even * groups == k) + [power_of_two_from(even)])
    if not (fitting := [size for size in sizes if ceil_div(k, size) == groups]):
        raise ArgumentError(
            f"the scales have {groups} groups, into which {k} inputs do not fall; groups of 128, "
            f"say, would be {ceil_div(k, 128)}"
        )
    if len(fitting) > 1 and may_be_partial:
        raise ArgumentError(
            f"{groups} groups of {k} inputs may be of {fitting[0]} each, or of {fitting[1]} with a "
            "partial one last; give group_size or g_idx"
        )
    return fitting[0]


def _checked_group_size(given: Any, k: int, groups: int) -> int:
    size = checks.integer(given, "group_size")
    if size < 1 and size != WHOLE_AXIS:
        raise ArgumentError(f"group_size is {size}; give a positive size, or -1 for one group")
    if (wanted := 1 if size == WHOLE_AXIS else ceil_div(k, size)) != groups:
        raise ArgumentError(
            f"group_size is {size}, so {k} inputs are {wanted} groups, but scales has {groups}"
        )
    return size


def _checked_groups(g_idx: Any, most: int, groups: int) -> NDArray[Any]:
    shape = _typed_shape(g_idx, "g_idx", (DType.int32, DType.int64))
    if len(shape) != 1 or round_up(shape[0], CODES_IN_WORD) != most:
        raise ArgumentError(f"g_idx has the shape {shape}; beside qweight, give it ({most},)")
    of_each = _on_host(g_idx, "g_idx")
    if len(outside := of_each[(of_each < 0) | (of_each >= groups)]):
        raise ArgumentError(f"g_idx names the group {outside[0]}, but scales has {groups} groups")
    return of_each


def _sorted_by_group(
    of_each: NDArray[Any], largest: int, groups: int
) -> tuple[int, NDArray[Any], NDArray[Any]]:
    """Returns a group's stored size, the input at each stored place, and each input's place."""
    size, inputs = round_up(largest, CODES_IN_VECTOR), np.argsort(of_each, kind="stable")
    if size * groups > _MOST_PADDING * max(len(inputs), CODES_IN_VECTOR):
        raise ArgumentError(
            f"g_idx gives one of {groups} groups {largest} of the {len(inputs)} inputs; none may "
            f"have over {_MOST_PADDING} times its share"
        )
    in_order = of_each[inputs].astype(np.int64)
    places = np.empty(len(inputs), np.int32)
    places[inputs] = in_order * size + np.arange(len(inputs)) - np.searchsorted(in_order, in_order)
    order = np.full(size * groups, -1, np.int32)
    order[places] = np.arange(len(inputs))
    return size, order, places


def _on_host(array: Any, name: str) -> NDArray[Any]:
    library_of(array, name)
    return tensor(array, "cpu").numpy()


def _beside(other: Any, values: NDArray[Any]) -> Any:
    """Returns them in an array of the other's kind, on its device."""
    call = Call({"qweight": other}, None)
    made = call.allocate_result(Layout.row_major(values.shape, DType.int32))
    transfer.upload(call.device, made.pointer, values, call.stream)
    call.finish()
    return call.hand_back(made)
