"""Made-up arrays on which instances are run and compared, so that the caller's are never used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckjit.arrays import transfer
from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.tensor import Tensor
from ckjit.core.spec import Spec

Outcome = list[NDArray[Any]]
"""All the memory of each array that a call writes, gaps included."""

# A prime, so that the repeats of one block of values line up with no tile and no row.
_PERIOD = 262_139
_COMPARED_AT_ONCE = 2**22
# The order of a sum moves it by far less than this share of the largest result.
_REORDERING = 2.0**-15


class Trial:
    """One array for each of a call's, results included, with the same strides and alignment."""

    def __init__(self, spec: Spec, call: Call) -> None:
        self.spec, self.call = spec, call
        self.tensors: dict[str, Tensor] = {}
        self._spans: dict[str, Tensor] = {}
        for name, layout in spec.all_layouts.items():
            (low, high), dtype = layout.byte_range(), layout.dtype
            lead = (low + (0 if layout.aligned else dtype.itemsize)) % VECTOR_BYTES
            space = call.workspace(lead + high - low)
            span = Layout.row_major([(high - low) // dtype.itemsize], dtype)
            self._spans[name] = Tensor(space.memory, space.pointer + lead, span)
            self.tensors[name] = Tensor(space.memory, space.pointer + lead - low, layout)
        written = (*spec.operation.written(spec.options), *spec.results)
        self._written = [name for name in self.tensors if name in written]

    def fill_to_check(self, *, written_only: bool = False) -> None:
        is_exact = self.spec.operation.is_exact_on_integers(self.spec.options)
        for name in self._written if written_only else self.tensors:
            self._fill(name, small_integers=is_exact)

    def fill_to_time(self) -> None:
        """A chip draws less power on small integers, and so runs faster than it will in use."""
        for name in self.tensors:
            self._fill(name, small_integers=False)

    def outcome(self) -> Outcome:
        found = []
        for span in map(self._spans.__getitem__, self._written):
            found.append(np.empty(span.shape, span.dtype))
            call = self.call
            transfer.download(call.device, span.pointer, span.layout, found[-1], call.stream)
        return found

    def _fill(self, name: str, small_integers: bool) -> None:
        span, (device, stream) = self._spans[name], (self.call.device, self.call.stream)
        random = np.random.default_rng(list(self._spans).index(name))
        spec, dtype = self.spec, span.layout.dtype
        drawn = _drawn(min(span.size, _PERIOD), dtype, small_integers, random)
        block = spec.operation.made_up_values(name, drawn, spec.all_layouts, spec.options)
        block = block.astype(dtype.numpy)
        transfer.upload(device, span.pointer, block, stream)
        done, total = block.nbytes, span.layout.nbytes
        while done < total:
            count = min(done, total - done)
            device.copy(span.pointer + done, span.pointer, count, stream, "within")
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


def _drawn(count: int, dtype: DType, small_integers: bool, random: np.random.Generator) -> Any:
    values: NDArray[Any]
    if small_integers:
        values = random.choice([-2, -1, 1, 2], count)
    else:
        values = random.standard_normal(count) if dtype.is_float else random.integers(-7, 8, count)
    return values > 0 if dtype is DType.bool else np.abs(values) if dtype.kind == "u" else values
