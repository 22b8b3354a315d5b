"""Each operation in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.layout import Layout
from ckjit.arrays.views import integers
from ckjit.dispatch.operation import Layouts
from ckjit.errors import ArgumentError
from ckjit.manifest.arrays import checked_shape
from ckjit.manifest.form import Form
from ckjit.manifest.lines import Spelt
from ckjit.ops import batchnorm, checks, layernorm, reduce
from ckjit.ops.batchnorm.problem import BACKWARD, TRAINING
from ckjit.ops.gemm.form import GemmForm


class _OfOneShape(Form):
    main: tuple[str, ...] = ("x",)
    optional: tuple[str, ...] = ()
    shorthand_keys = ("dtype", "shape")

    def main_layouts(self, entry: Spelt) -> Layouts:
        if "shape" not in entry:
            raise ArgumentError("it has no shape")
        layout = Layout.row_major(checked_shape(entry["shape"], "shape"), entry["dtype"])
        return dict.fromkeys(self.main, layout)

    def shorthand(self, layouts: Layouts) -> Spelt:
        return {"dtype": layouts["x"].dtype.name, "shape": list(layouts["x"].shape)}

    def natural(self, name: str, layouts: Layouts, entry: Spelt) -> Layout:
        return Layout.row_major(layouts["x"].shape, layouts["x"].dtype)


class _Reduce(_OfOneShape):
    def keywords(self, options: reduce.Options) -> Spelt:
        return {
            "op": options.op,
            "axis": None if options.axes is None else list(options.axes),
            "keepdims": options.keepdims or None,
            "indices": options.indices or None,
            "propagate_nan": None if options.propagate_nan else False,
        }

    def samples(self, signature: Mapping[str, Any]) -> Spelt:
        sides = [64, 1024, 16384]
        return {
            "dtype": signature["dtype"],
            "op": signature.get("reduction", "sum"),
            "shape": [[rows, length] for rows in sides for length in sides],
            "axis": [[0], [1], [0, 1]],
        }


class _RowNorm(_OfOneShape):
    optional = ("weight", "bias", "residual", "residual_out")

    def __init__(self, *usual: str) -> None:
        self._usual_parameters = usual

    def natural(self, name: str, layouts: Layouts, entry: Spelt) -> Layout:
        x = layouts["x"]
        if name not in ("weight", "bias"):
            return super().natural(name, layouts, entry)
        axes = checks.distinct_axes(integers(entry.get("axis", -1), "axis"), x.shape)
        return Layout.row_major([x.shape[axis] for axis in sorted(axes)], x.dtype)

    def keywords(self, options: layernorm.problem.Options) -> Spelt:
        texts = {it.argument: it.text for it in options.expressions if it.text != it.variable}
        return {
            "axis": None if options.axes == (-1,) else list(options.axes),
            **texts,
            "activation": options.activation,
            "inputs": options.inputs or None,
            "return_stats": options.return_stats or None,
        }

    def samples(self, signature: Mapping[str, Any]) -> Spelt:
        shapes = [[rows, 2**bits] for rows in (64, 16384) for bits in range(6, 15)]
        parameters = dict.fromkeys(self._usual_parameters, True)
        return {"dtype": signature["dtype"], "shape": shapes, **parameters}


class _Batchnorm(_OfOneShape):
    optional: tuple[str, ...] = ("weight", "bias", "running_mean", "running_var")

    def natural(self, name: str, layouts: Layouts, entry: Spelt) -> Layout:
        x = layouts["x"]
        axes = integers(entry.get("channel_axis", min(1, len(x.shape) - 1)), "channel_axis")
        channels = [x.shape[axis] for axis in checks.distinct_axes(axes, x.shape, "channel_axis")]
        return Layout.row_major(channels, checks.real_type(x.dtype))

    def implied(self, entry: Spelt) -> Spelt:
        is_inference = entry.get("training") is False
        return {"running_mean": True, "running_var": True} if is_inference else {}

    def keywords(self, options: batchnorm.problem.Options) -> Spelt:
        return {
            "channel_axis": options.channel_axis,
            "training": None if options.mode == BACKWARD else options.mode == TRAINING,
            "return_stats": options.return_stats or None,
        }

    def samples(self, signature: Mapping[str, Any]) -> Spelt:
        return {
            "dtype": signature["dtype"],
            "shape": [[32, 64, 64, 64], [32, 256, 16, 256]],
            "channel_axis": [1, -1],
            **dict.fromkeys(self.optional, True),
            **({"training": True} if "dy" not in self.main else {}),
        }


class _BatchnormBackward(_Batchnorm):
    main = ("dy", "x")
    optional = ("weight", "mean", "inv_std")


FORMS: dict[str, Form] = {
    "gemm": GemmForm(),
    "reduce": _Reduce(),
    "layernorm": _RowNorm("weight", "bias"),
    "rmsnorm": _RowNorm("weight"),
    "batchnorm": _Batchnorm(),
    "batchnorm_backward": _BatchnormBackward(),
}
