"""cross_entropy in a manifest, where dtype and shape are those of the logits."""

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.core.form import Form
from ckjit.storage.lines import Table


class CrossEntropyForm(Form):
    def main_layouts(self, entry: Table) -> Layouts:
        logits = super().main_layouts(entry)["logits"]
        rows, is_each = logits.shape[:-1], str(entry.get("reduction", "")).strip().lower() == "none"
        usual = {
            "dloss": Layout.row_major(rows if is_each else (), logits.dtype),
            "target": Layout.row_major(rows, DType.int64),
            "lse": Layout.row_major(rows, checks.real_type(logits.dtype)),
        }
        return {name: usual.get(name, logits) for name in self.operation.required}

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        logits = layouts["logits"]
        return Layout.row_major(logits.shape[-1:], logits.dtype)


CrossEntropyBackwardForm = CrossEntropyForm
