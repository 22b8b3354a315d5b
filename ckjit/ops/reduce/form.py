"""reduce in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.core.form import Form
from ckjit.storage.lines import Table


class ReduceForm(Form):
    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        sides = [64, 1024, 16384]
        shapes = [[rows, length] for rows in sides for length in sides]
        calls = {"op": signature.get("reduction", "sum"), "axis": [[0], [1], [0, 1]]}
        return {"dtype": signature["dtype"], "shape": shapes, **calls}
