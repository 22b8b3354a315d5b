"""A batch normalisation: a reduction to one value a channel, and a sweep over every element."""

from dataclasses import dataclass

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.rows.sweep import Sweep
from ckjit.rows.walk import Walk
from ckjit.targets import Target

TRAINING, INFERENCE, BACKWARD = "training", "inference", "backward"


@dataclass(frozen=True)
class BatchnormProblem:
    layouts: Layouts
    channel_axis: int
    is_inference: bool
    activation: str | None = None
    is_general: bool = False
    """Its kernels may assume nothing of the sizes and strides."""

    @property
    def mode(self) -> str:
        return BACKWARD if "dy" in self.layouts else INFERENCE if self.is_inference else TRAINING

    @property
    def inputs(self) -> list[Layout]:
        """Of the reduction."""
        return self._given("x", "dy", "residual") if self.mode == BACKWARD else self._given("x")

    @property
    def channels(self) -> int:
        return self.layouts["x"].shape[self.channel_axis]

    @property
    def real(self) -> DType:
        return checks.real_type(*(each.dtype for each in self._given("x", "dy", "out")))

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

    def sweep(self, target: Target) -> Sweep:
        return Sweep.of(
            self._given("out", "dresidual"),
            self._given("x", "dy", "residual"),
            self.channel_axis,
            target,
            is_general=self.is_general,
            follows_reduction=not self.is_inference,
        )

    def _given(self, *names: str) -> list[Layout]:
        return [self.layouts[name] for name in names if name in self.layouts]

    def step(self, name: str) -> int:
        """Between the channels of a parameter."""
        return self.layouts[name].strides[0] if name in self.layouts else 1
