"""A batch normalisation: a reduction to one value a channel, and a sweep over every element."""

from dataclasses import dataclass
from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout
from ckjit.dispatch.operation import Layouts
from ckjit.errors import ArgumentError
from ckjit.ops import checks
from ckjit.ops.reduce.walk import Walk

TRAINING, INFERENCE, BACKWARD = "training", "inference", "backward"


class Options(NamedTuple):
    mode: str
    channel_axis: int | None
    return_stats: bool
    dtype: DType | None

    def channel_axis_of(self, shape: tuple[int, ...]) -> int:
        if len(shape) < 2:
            raise ArgumentError(f"x has the shape {shape}; it needs a batch and a channel axis")
        if self.channel_axis is None and len(shape) > 2:
            raise ArgumentError(
                f"x has the shape {shape}, so channel_axis is required: "
                "1 for NCHW, as in PyTorch, or -1 for NHWC, as in Composable Kernel"
            )
        axis = 1 if self.channel_axis is None else self.channel_axis
        return checks.distinct_axes([axis], shape, "channel_axis").pop()


@dataclass(frozen=True)
class BatchnormProblem:
    mode: str
    layouts: Layouts
    channel_axis: int

    @property
    def inputs(self) -> list[Layout]:
        return [self.layouts[name] for name in ("x", "dy") if name in self.layouts]

    @property
    def channels(self) -> int:
        return self.layouts["x"].shape[self.channel_axis]

    @property
    def real(self) -> DType:
        return checks.real_type(*(each.dtype for each in (*self.inputs, self.layouts["out"])))

    @property
    def state_bytes(self) -> int:
        return self.real.itemsize * (5 if self.mode == BACKWARD else 3)

    @property
    def walk(self) -> Walk:
        every = range(len(self.layouts["x"].shape))
        out_strides = [int(axis == self.channel_axis) for axis in every]
        reduced = set(every) - {self.channel_axis}
        return Walk.of(self.inputs, reduced, out_strides, [0] * len(every))

    def step(self, name: str) -> int:
        """Between the channels of a parameter."""
        return self.layouts[name].strides[0] if name in self.layouts else 1
