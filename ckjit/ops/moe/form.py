"""moe in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.form import Form
from ckjit.errors import ArgumentError
from ckjit.storage.lines import Table


class MoeForm(Form):
    """The routing has the types that a softmax and PyTorch's topk give: fp32 and int64."""

    size_keys = ("tokens", "hidden", "intermediate", "groups", "top")
    shorthand_keys = ("dtype", *size_keys)

    def main_layouts(self, entry: Table) -> Layouts:
        if missing := [key for key in self.size_keys if key not in entry]:
            raise ArgumentError(f"it has no {missing[0]}")
        tokens, width, inner, count, top = (entry[key] for key in self.size_keys)
        shapes = {"x": (tokens, width), "gate_up": (count, 2 * inner, width)}
        shapes["down"] = (count, width, inner)
        return {name: Layout.row_major(shape, entry["dtype"]) for name, shape in shapes.items()} | {
            "weights": Layout.row_major((tokens, top), FP32),
            "experts": Layout.row_major((tokens, top), DType.int64),
        }

    def shorthand(self, layouts: Layouts) -> Table | None:
        (count, width, inner), (tokens, top) = layouts["down"].shape, layouts["experts"].shape
        sizes = zip(self.size_keys, (tokens, width, inner, count, top), strict=True)
        return {"dtype": layouts["x"].dtype.name, **dict(sizes)}

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        sizes = {"hidden": 2048, "intermediate": 1024, "groups": 64, "top": 4}
        return {"dtype": signature["dtype"], "tokens": [1, 256, 8192], **sizes}
