"""Made-up arrays on which instances are run and compared, so that the caller's are never used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckjit.arrays import transfer
from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.tensor import Tensor
from ckjit.dispatch.operation import Data, Described

Outcome = list[NDArray[Any]]
"""All the memory of each array that a call writes, gaps included."""

# A prime, so that the repeats of one block of values line up with no tile and no row.
_PERIOD = 262_139
_COMPARED_AT_ONCE = 2**22
# The order of a sum moves it by far less than this share of the largest result.
_REORDERING = 2.0**-15


class Trial:
    """One array for each of a call's, results included, with the same strides and alignment."""

    def __init__(self, described: Described, call: Call) -> None:
        self._described, self._call = described, call
        self.tensors: dict[str, Tensor] = {}
        self._spans: dict[str, Tensor] = {}
        for name, layout in described.all_layouts.items():
            (low, high), dtype = layout.byte_range(), layout.dtype
            lead = (low + (0 if layout.aligned else dtype.itemsize)) % VECTOR_BYTES
            space = call.workspace(lead + high - low)
            span = Layout.row_major([(high - low) // dtype.itemsize], dtype)
            self._spans[name] = Tensor(space.memory, space.pointer + lead, span)
            self.tensors[name] = Tensor(space.memory, space.pointer + lead - low, layout)
        written = (*described.operation.written(described.options), *described.results)
        self._written = [name for name in self.tensors if name in written]

    def fill_to_check(self, *, written_only: bool = False) -> None:
        operation, options = self._described.operation, self._described.options
        for name in self._written if written_only else self.tensors:
            self._fill(name, operation.telling_data(name, options))

    def fill_to_time(self) -> None:
        """A chip draws less power on small integers, and so runs faster than it will in use."""
        for name in self.tensors:
            self._fill(name, Data.NORMAL)

    def outcome(self) -> Outcome:
        found = []
        for span in map(self._spans.__getitem__, self._written):
            found.append(np.empty(span.shape, span.dtype))
            call = self._call
            transfer.download(call.device, span.pointer, span.layout, found[-1], call.stream)
        return found

    def _fill(self, name: str, data: Data) -> None:
        span, (device, stream) = self._spans[name], (self._call.device, self._call.stream)
        random = np.random.default_rng(list(self._spans).index(name))
        block = _values(data, min(span.size, _PERIOD), span.layout.dtype, random)
        transfer.upload(device, span.pointer, block, stream)
        done, total = block.nbytes, span.layout.nbytes
        while done < total:
            device.copy(
                span.pointer + done, span.pointer, min(done, total - done), stream, "within"
            )
            done *= 2


def agree(first: Outcome, second: Outcome) -> bool:
    """To within a step of each type, and what summing in another order can explain."""
    for x, y in zip(first, second, strict=True):
        if np.array_equal(x.view(f"u{x.itemsize}"), y.view(f"u{y.itemsize}")):
            continue
        if x.dtype.kind in "iub" or x.dtype.name == "int4":
            return False
        pieces = [slice(at, at + _COMPARED_AT_ONCE) for at in range(0, x.size, _COMPARED_AT_ONCE)]
        if not all(_are_close(x[piece], y[piece]) for piece in pieces):
            return False
    return True


def _are_close(x: NDArray[Any], y: NDArray[Any]) -> bool:
    import ml_dtypes

    limits = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    x, y = x.astype(np.float64), y.astype(np.float64)
    largest = np.abs(y[np.isfinite(y)]).max(initial=0)
    slack = _REORDERING * largest + float(limits.smallest_subnormal)
    return bool(np.allclose(x, y, float(limits.eps), slack, equal_nan=True))


def _values(data: Data, count: int, dtype: DType, random: np.random.Generator) -> NDArray[Any]:
    values: NDArray[Any]
    if data is Data.SIGNS:
        values = random.choice([-1, 1], count)
    elif data is Data.SMALL_INTEGERS:
        values = random.choice([-2, -1, 1, 2], count)
    else:
        values = random.standard_normal(count) if dtype.is_float else random.integers(-7, 8, count)
    if data is Data.POSITIVE:
        values = np.abs(values) + 1
    if dtype.kind in "ub":
        values = values > 0 if dtype is DType.bool else np.abs(values)
    return values.astype(dtype.numpy)
