"""The float64 references, sample calls and flags of groupnorm and its backward pass."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)
from ckjit.rows.channels import channel_axis_of
from ckjit.rows.standardised import Standardised, activated, slope

Groups = Annotated[int, typer.Option(help="How many groups the channels make.")]
ChannelAxis = Annotated[int, typer.Option(help="1 for NCHW, or -1 for NHWC.")]
_NCHW = {"shape": [4, 32, 32], "groups": 2, "channel_axis": 1}
_NHWC = {"shape": [4, 9, 32], "groups": 4, "channel_axis": 2, "weight": True, "out_dtype": "fp32"}
_FUSED = {"bias": True, "activation": "silu"}


class GroupnormReference(Reference):
    activations = ("silu",)
    samples = (_NCHW | {"weight": True, "eps": 0.5}, _NHWC | _FUSED | {"return_stats": True})

    def workload(
        self, lengths: Lengths = "8,64,64,320", groups: Groups = 32, channel_axis: ChannelAxis = -1
    ) -> Workload:
        """groupnorm with a weight, a bias and SiLU."""
        title, shape = f"{self.operation.name} + SiLU, {groups} groups", integer_list(lengths, "-D")
        entry = {"groups": groups, "channel_axis": channel_axis, "weight": True, **_FUSED}
        return Workload.over(title, shape, (), **entry)

    def comparisons(self, side: int) -> list[Comparison]:
        def normalise(torch: Any, x: Any, **parameters: Any) -> Any:
            functions = torch.nn.functional
            return functions.silu(functions.group_norm(x.movedim(-1, 1), 32, **parameters))

        return [Comparison(self.workload(f"2,{side // 16},{side // 16},128"), "fp16", normalise)]

    def expected(self, call: HostCall) -> list[Expected]:
        given, groups = _standardised(call)
        before = groups.scaled(given.get("weight", 1), given.get("bias", 0))
        y = _like_x(activated(before, call.options.activation), call)
        return [y, *groups.statistics()] if call.options.return_stats else [y]


class GroupnormBackwardReference(GroupnormReference):
    samples = (GroupnormReference.samples[0], _NHWC | _FUSED | {"mean": True, "inv_std": True})

    def comparisons(self, side: int) -> list[Comparison]:
        """PyTorch has no one call for it."""
        return [each._replace(in_pytorch=None) for each in super().comparisons(side)]

    def expected(self, call: HostCall) -> list[Expected]:
        given, groups = _standardised(call)
        if "mean" in given:
            groups = groups._replace(mean=given["mean"], inverse=given["inv_std"])
        before = groups.scaled(given.get("weight", 1), given.get("bias", 0))
        dy = given["dy"] * slope(before, call.options.activation)
        parameters = groups.parameter_gradients(dy, (0, 3))
        flat = [Expected(*(np.ravel(np.asarray(it)) for it in each)) for each in parameters]
        return [_like_x(groups.input_gradient(dy * given.get("weight", 1)), call), *flat]


def _standardised(call: HostCall) -> tuple[dict[str, Any], Standardised]:
    """Returns the inputs, with the axes (samples, groups, a group's channels, the rest)."""
    x, groups = call.arrays["x"], call.options.groups
    given: dict[str, Any] = {}
    axis = channel_axis_of(call.options.channel_axis, x.shape)
    for name, array in call.arrays.items():
        if name in ("weight", "bias"):
            given[name] = array.reshape(groups, -1, 1)
        elif name in ("mean", "inv_std"):
            given[name] = array[..., None, None]
        else:
            given[name] = np.moveaxis(array, axis, 1).reshape(
                len(x), groups, x.shape[axis] // groups, -1
            )
    widened = {name: call.widen(each) for name, each in given.items()}
    return widened, Standardised.of(call, widened["x"], (2, 3))


def _like_x(grouped: Expected, call: HostCall) -> Expected:
    x = call.arrays["x"]
    axis = channel_axis_of(call.options.channel_axis, x.shape)
    shape = np.moveaxis(x, axis, 1).shape
    return Expected(*(np.moveaxis(np.asarray(it).reshape(shape), 1, axis) for it in grouped))
