"""The channel axis of batchnorm and groupnorm."""

from typing import Annotated

from ckjit.core import checks
from ckjit.core.parameters import Option
from ckjit.errors import ArgumentError

ChannelAxis = Annotated[int | None, Option(checks.integer, "int?")]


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
