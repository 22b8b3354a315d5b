"""layernorm and rmsnorm in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.layout import Layout, Layouts
from ckjit.arrays.views import integers
from ckjit.core import checks
from ckjit.core.form import Form
from ckjit.rows.operation import kept
from ckjit.storage.lines import Table

_STATISTICS = ("mean", "inv_std", "inv_rms")


class RmsnormForm(Form):
    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        if slot not in ("weight", "bias", *_STATISTICS):
            return super().natural(slot, layouts, entry)
        x = layouts["x"]
        normalised = checks.distinct_axes(integers(entry.get("axis", -1), "axis"), x.shape)
        if slot in _STATISTICS:
            return Layout.row_major(kept(x.shape, normalised), checks.real_type(x.dtype))
        return Layout.row_major([x.shape[axis] for axis in sorted(normalised)], x.dtype)

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        return super().usual_calls(signature) | {"weight": True}


class LayernormForm(RmsnormForm):
    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        return super().usual_calls(signature) | {"bias": True}


LayernormBackwardForm = RmsnormBackwardForm = RmsnormForm
