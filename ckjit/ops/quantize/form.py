"""quantize and dequantize in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.layout import Layouts
from ckjit.core.form import Form
from ckjit.storage.lines import Table

_FORMAT, _BLOCK = "e4m3fn", [1, 128]


class QuantizeForm(Form):
    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        return super().usual_calls(signature) | {"out_format": _FORMAT, "block": _BLOCK}


class DequantizeForm(Form):
    """`dtype` is the result's type."""

    def implied(self, entry: Table) -> Table:
        return {"out_dtype": entry["dtype"]} if "dtype" in entry else {}

    def shorthand(self, layouts: Layouts) -> Table | None:
        """A recorded call may leave the result's type open."""
        return None

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        return super().usual_calls(signature) | {
            "quantized": {"q": {"format": _FORMAT, "block": _BLOCK}}
        }
