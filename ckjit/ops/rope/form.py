"""rope in a manifest: x is (..., tokens, depth), and cos and sin are (tokens, depth / 2)."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.form import Form
from ckjit.storage.lines import Table


class RopeForm(Form):
    def main_layouts(self, entry: Table) -> Layouts:
        x = super().main_layouts(entry)["x"]
        angles = Layout.row_major((*x.shape[-2:-1], *(it // 2 for it in x.shape[-1:])), x.dtype)
        return {"x": x, "cos": angles, "sin": angles}

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        shapes = [[1, 32, tokens, depth] for tokens in (1, 1024) for depth in (64, 128)]
        return {"dtype": signature["dtype"], "shape": shapes}
