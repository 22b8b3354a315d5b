"""grouped_gemm in a manifest: m rows in all, which `groups` matrices of n x k share."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.form import Form
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.products.types import natural_result
from ckjit.storage.lines import Table

DIVIDED = ("m", "k")


class GroupedGemmForm(Form):
    """Where the groups divide k, the operands lie as they do for a weight's gradient."""

    size_keys = ("m", "n", "k", "groups")
    shorthand_keys = ("dtype", "divided", *size_keys)

    def main_layouts(self, entry: Table) -> Layouts:
        if missing := [key for key in self.size_keys if key not in entry]:
            raise ArgumentError(f"it has no {missing[0]}")
        if (divided := str(entry.get("divided", "m")).strip().lower()) not in DIVIDED:
            raise unknown_choice("divided", entry["divided"], DIVIDED)
        (m, n, k, groups), dtype = (entry[key] for key in self.size_keys), entry["dtype"]
        a, b = Layout.row_major((m, k), dtype), Layout.row_major((groups, n, k), dtype).transposed
        if divided == "k":
            a, b = Layout.row_major((k, m), dtype).transposed, Layout.row_major((k, n), dtype)
        return {"a": a, "b": b, "ends": Layout.row_major((groups,), DType.int32)}

    def shorthand(self, layouts: Layouts) -> Table | None:
        a, b = layouts["a"], layouts["b"]
        sizes = a.shape[0], b.shape[-1], a.shape[1], layouts["ends"].size
        divided = {"divided": "k"} if len(b.shape) == 2 else {}
        return {"dtype": a.dtype.name, **divided, **dict(zip(self.size_keys, sizes, strict=True))}

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        a, b = layouts["a"], layouts["b"]
        bias = Layout.row_major(b.shape[-1:], natural_result(a.dtype, b.dtype, has_scales=True))
        return b if slot == "gate" else bias

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        sizes = {"m": [8, 512, 32768], "n": 2048, "k": 2048, "groups": 64}
        return {"dtype": signature["dtype"], **sizes}
