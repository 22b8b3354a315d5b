"""gemm in a manifest."""

from collections.abc import Mapping
from typing import Any

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout, Layouts
from ckjit.core import checks
from ckjit.core.form import Form, Landmarks
from ckjit.core.instance import Instance
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.ops.gemm.configurations import LAYOUTS
from ckjit.ops.gemm.selection import at_any_width
from ckjit.ops.gemm.shapes import Shapes
from ckjit.products.types import OPERAND_TYPES, natural_result
from ckjit.storage.lines import Table


class GemmForm(Form):
    shorthand_keys = ("dtype", "dtype_b", "layout", "batch", "m", "n", "k")
    size_keys = ("m", "n", "k", "batch")

    def main_layouts(self, entry: Table) -> Layouts:
        if missing := [key for key in "mnk" if key not in entry]:
            raise ArgumentError(f"it has no {missing[0]}")
        batch = (entry["batch"],) if "batch" in entry else ()
        (m, n, k), orders = (entry[key] for key in "mnk"), _orders(entry)
        a = _matrices((*batch, m, k), orders[0], entry["dtype"])
        return {"a": a, "b": _matrices((*batch, k, n), orders[1], entry.get("dtype_b") or a.dtype)}

    def shorthand(self, layouts: Layouts) -> Table | None:
        a, b = layouts["a"], layouts["b"]
        if (len(a.shape), len(b.shape)) not in ((2, 2), (3, 3)):
            return None
        out = layouts.get("out")
        orders = (_order_of(a), _order_of(b), _order_of(out) if out else "r")
        return {
            "dtype": a.dtype.name,
            **({"dtype_b": b.dtype.name} if b.dtype is not a.dtype else {}),
            "layout": "".join(orders),
            **({"batch": a.shape[0]} if len(a.shape) == 3 else {}),
            **dict(zip("mnk", (a.shape[-2], b.shape[-1], a.shape[-1]), strict=True)),
        }

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        if slot.startswith("scale"):
            return Layout.row_major((), FP32)
        a, b = layouts["a"], layouts["b"]
        for operand, layout in (("a", a), ("b", b)):
            checks.require_type(layout.dtype, operand, OPERAND_TYPES)
        (shapes := Shapes(a, b)).check()
        if slot == "gate":
            return b
        shape = shapes.result[-1:] if slot == "bias" else shapes.result
        return Layout.row_major(shape, natural_result(a.dtype, b.dtype, has_scales=True))

    def natural_out(self, result: Layout, entry: Table) -> Layout:
        return _matrices(result.shape, _orders(entry)[2], result.dtype)

    def implied(self, entry: Table) -> Table:
        return {"out": True} if _orders(entry)[2] == "c" else super().implied(entry)

    def landmarks(self, sizes: Mapping[str, range], layouts: Layouts) -> Landmarks:
        """Every rule for listing is a threshold, an alignment, or which of m and n is larger.

        So it is enough to take each alignment at each end, and just past the other side's start.
        """
        widths = sorted({1, *(VECTOR_BYTES // each.dtype.itemsize for each in layouts.values())})

        def nearest(start: int, step: int, within: range) -> list[int]:
            """Of each alignment, the first."""
            run = [it for it in range(start, start + 32 * step, step) if it in within]
            by_width = {max(w for w in widths if size % w == 0): size for size in reversed(run)}
            return list(by_width.values())

        starts = {key: [it[0], *nearest(max(2, it[0]), 1, it)] for key, it in sizes.items()}
        found = {}
        for key, within in sizes.items():
            others = starts.get({"m": "n", "n": "m"}.get(key, ""), [])
            crossings = [it for size in others for it in nearest(size + (key == "m"), 1, within)]
            marks = {1, *starts[key], *crossings, *nearest(within[-1], -1, within)}
            found[key] = sorted(size for size in marks if size in within)
        return found

    def instances_around(self, call: Spec, sizes: Mapping[str, int]) -> list[Instance[Any]]:
        """Hopper's tiles follow the problem's n, which is the call's m if c is column-major."""
        listed, problem = call.instances(), call.problem
        width_varies = problem.n != problem.m and problem.n in map(sizes.get, "mn")
        return listed + at_any_width(listed, problem) if width_varies else listed

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        types = {key: signature[key] for key in ("dtype", "dtype_b", "out_dtype", "layout")}
        sides = [1, 256, 257]
        return types | {"m": sides, "n": sides, "k": [256, 257, 2**16]}


def _orders(entry: Table) -> str:
    if (orders := str(entry.get("layout", LAYOUTS[0])).strip().lower()) not in LAYOUTS:
        raise unknown_choice("layout", entry["layout"], LAYOUTS)
    return orders


def _order_of(layout: Layout) -> str:
    is_by_rows = layout.strides == Layout.row_major(layout.shape, layout.dtype).strides
    return "r" if is_by_rows else "c"


def _matrices(shape: tuple[int, ...], order: str, dtype: DType) -> Layout:
    if order == "r":
        return Layout.row_major(shape, dtype)
    *batch, rows, columns = shape
    *outer, across, down = Layout.row_major((*batch, columns, rows), dtype).strides
    return Layout(shape, (*outer, down, across), dtype)
