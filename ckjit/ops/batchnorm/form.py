"""batchnorm in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.layout import Layout, Layouts
from ckjit.arrays.views import integers
from ckjit.core import checks
from ckjit.core.form import Form
from ckjit.storage.lines import Table


class BatchnormForm(Form):
    usual_keys: tuple[str, ...] = ("weight", "bias", "running_mean", "running_var", "training")

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        if slot == "residual":
            return super().natural(slot, layouts, entry)
        x = layouts["x"]
        given = integers(entry.get("channel_axis", min(1, len(x.shape) - 1)), "channel_axis")
        channels = [x.shape[axis] for axis in checks.distinct_axes(given, x.shape, "channel_axis")]
        return Layout.row_major(channels, checks.real_type(x.dtype))

    def implied(self, entry: Table) -> Table:
        is_inference = entry.get("training") is False
        return {"running_mean": True, "running_var": True} if is_inference else {}

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        calls = {"shape": [[32, 64, 64, 64], [32, 256, 16, 256]], "channel_axis": [1, -1]}
        return {"dtype": signature["dtype"], **calls, **dict.fromkeys(self.usual_keys, True)}


class BatchnormBackwardForm(BatchnormForm):
    usual_keys = ("weight", "mean", "inv_std")
