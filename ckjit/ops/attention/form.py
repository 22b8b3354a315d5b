"""attention in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.form import Form
from ckjit.errors import ArgumentError
from ckjit.storage.lines import Table


class AttentionForm(Form):
    size_keys = ("batch", "heads", "key_heads", "queries", "keys", "depth", "value_depth")
    shorthand_keys = ("dtype", *size_keys)

    def main_layouts(self, entry: Table) -> Layouts:
        if missing := [key for key in ("heads", "queries", "depth") if key not in entry]:
            raise ArgumentError(f"it has no {missing[0]}")
        batch, depth = [entry["batch"]] if "batch" in entry else [], entry["depth"]
        rows, value_depth = (
            (*batch, entry["heads"], entry["queries"]),
            entry.get("value_depth", depth),
        )
        keys = (*batch, entry.get("key_heads", rows[-2]), entry.get("keys", rows[-1]))
        shapes = {"q": (*rows, depth), "k": (*keys, depth), "v": (*keys, value_depth), "lse": rows}
        return {
            name: Layout.row_major(
                shapes.get(name, (*rows, value_depth)), FP32 if name == "lse" else entry["dtype"]
            )
            for name in self.operation.required
        }

    def shorthand(self, layouts: Layouts) -> Table | None:
        (*batch, heads, queries, depth), (*_, key_heads, keys, value_depth) = (
            layouts[it].shape for it in "qv"
        )
        sizes = zip(
            self.size_keys[1:], (heads, key_heads, queries, keys, depth, value_depth), strict=True
        )
        return {
            "dtype": layouts["q"].dtype.name,
            **({"batch": batch[0]} if batch else {}),
            **dict(sizes),
        }

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        q, k = layouts["q"].shape, layouts["k"].shape
        if slot == "mask":
            return Layout.row_major((*q[-2:-1], *k[-2:-1]), DType.bool)
        if slot == "sinks":
            return Layout.row_major(q[-3:-2], layouts["q"].dtype)
        shapes = {"seqlens_k": q[:-3], "block_table": (*q[:-3], 1)}
        return Layout.row_major(shapes.get(slot, (2,)), DType.int32)

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        sizes = {
            "batch": 4,
            "heads": 32,
            "queries": [1, 64, 4096],
            "keys": 4096,
            "depth": [64, 128],
        }
        return {"dtype": signature["dtype"], **sizes}


AttentionBackwardForm = AttentionForm
