"""A batch normalisation: a reduction to one value a channel, and a sweep over every element."""

from dataclasses import dataclass

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.errors import ArgumentError
from ckjit.rows.walk import Walk

TRAINING, INFERENCE, BACKWARD = "training", "inference", "backward"


def channel_axis_of(channel_axis: int | None, shape: tuple[int, ...]) -> int:
    if len(shape) < 2:
        raise ArgumentError(f"x has the shape {shape}; it needs a batch and a channel axis")
    if channel_axis is None and len(shape) > 2:
        raise ArgumentError(
            f"x has the shape {shape}, so channel_axis is required: "
            "1 for NCHW, as in PyTorch, or -1 for NHWC, as in Composable Kernel"
        )
    axis = 1 if channel_axis is None else channel_axis
    return checks.distinct_axes([axis], shape, "channel_axis").pop()


@dataclass(frozen=True)
class BatchnormProblem:
    layouts: Layouts
    channel_axis: int
    is_inference: bool
    is_general: bool = False
    """Its kernels may assume nothing of the sizes and strides."""

    @property
    def mode(self) -> str:
        return BACKWARD if "dy" in self.layouts else INFERENCE if self.is_inference else TRAINING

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
        walk = Walk.of(self.inputs, reduced, out_strides, [0] * len(every))
        return walk.generalised(1, len(reduced)) if self.is_general else walk

    def step(self, name: str) -> int:
        """Between the channels of a parameter."""
        return self.layouts[name].strides[0] if name in self.layouts else 1
