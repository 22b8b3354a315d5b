"""elementwise in a manifest, where dtype and shape are what `true` stands for in inputs."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.array_tables import checked_shape
from ckjit.core.form import Form
from ckjit.ops.elementwise.inputs import common_shape, input_layouts
from ckjit.storage.lines import Table


class ElementwiseForm(Form):
    def shorthand(self, layouts: Layouts) -> Table | None:
        inputs = input_layouts(layouts)
        return {"dtype": next(iter(inputs.values())).dtype.name, "shape": [*common_shape(inputs)]}

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        shape = checked_shape(entry["shape"], "shape")
        return Layout.row_major(shape, to_dtype(entry["dtype"], "dtype"))

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        copy = {"expression": "x", "inputs": {"x": True}}
        return {"dtype": signature["dtype"], "shape": [4096, 4096], **copy}
