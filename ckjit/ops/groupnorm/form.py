"""groupnorm in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.core.form import Form
from ckjit.rows.channels import channel_axis_of
from ckjit.storage.lines import Table


class GroupnormForm(Form):
    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        x, axis = layouts["x"], entry.get("channel_axis")
        if slot in ("mean", "inv_std"):
            groups = max(0, checks.integer(entry.get("groups"), "groups"))
            return Layout.row_major((*x.shape[:1], groups), checks.real_type(x.dtype))
        axis = None if axis is None else checks.integer(axis, "channel_axis")
        return Layout.row_major([x.shape[channel_axis_of(axis, x.shape)]], x.dtype)

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        calls = {"shape": [[8, 64, 64, 64], [8, 256, 16, 256]], "channel_axis": [1, -1]}
        return {"dtype": signature["dtype"], **calls, "groups": 32, "weight": True, "bias": True}


class GroupnormBackwardForm(GroupnormForm):
    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        return super().usual_calls(signature) | {"bias": False, "mean": True, "inv_std": True}
