"""The operation through which the importers convert a checkpoint's 4-bit codes on the device."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from ckjit.arrays.coding import Coding, require_matrices
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.listed import ListedInstance
from ckjit.core.matrix import matrices_of
from ckjit.core.matrix_walk import MatrixWalk
from ckjit.core.operation import Operation, Result
from ckjit.core.plan import Plan, Slot
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

Count = Annotated[int, takes.Option(checks.integer, "int")]


class Repacking(NamedTuple):
    layouts: Layouts
    options: Any

    @property
    def length(self) -> int:
        """The codes in a row of the result."""
        return int(self.layouts["order"].size if "order" in self.layouts else self.options.columns)

    @property
    def name(self) -> str:
        switches = [it for it in ("down", "interleaved", "as_bytes") if getattr(self.options, it)]
        switches += ["ordered"] * ("order" in self.layouts)
        return "_".join([self.layouts["packed"].dtype.name, *switches])

    def plan(self) -> Plan:
        layouts, options = self
        stacks = {name: layouts[name] for name in ("out", "packed")}
        batch_sizes, matrices = matrices_of(stacks, is_general=True)
        walk = MatrixWalk(batch_sizes, *layouts["out"].shape[-2:])
        kernel = walk.kernel(
            "repack",
            "quantize/repack.hip",
            self.name,
            SOURCE_TYPE=layouts["packed"].dtype,
            OUT_TYPE="u8" if options.as_bytes else "Int4Word",
            PACKED_DOWN=options.down,
            INTERLEAVED=options.interleaved,
            HAS_ORDER="order" in layouts,
        )
        order = Slot("order"), layouts["order"].strides[0] if "order" in layouts else 0
        arrays = matrices["packed"].struct, matrices["out"].struct, *order
        sizes = self.length, options.columns, options.offset % 16
        return Plan((walk.launch(kernel, *arrays, *sizes),))


class Repack(Operation[Repacking]):
    id_differences = r"_batched\d+"

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        shape, dtype = layouts["packed"].shape, layouts["packed"].dtype
        require_matrices(shape, "packed")
        sides = [options.rows, options.columns]
        if min(sides) < 0 or len(layouts.get("order", layouts["packed"]).shape) < 1:
            raise ArgumentError("rows and columns are from 0, and order has an axis")
        sides[not options.down] = ceil_div(sides[not options.down], 2 * dtype.itemsize)
        checks.require_shape(
            layouts["packed"], "packed", (*shape[:-2], *sides), "that of the codes"
        )

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        shape = (*layouts["packed"].shape[:-2], options.rows, Repacking(layouts, options).length)
        words = Result(Coding((1, 1), "int4").values_shape(shape), DType.int32)
        return {"out": Result(shape, DType.uint8) if options.as_bytes else words}

    def describe(self, layouts: Layouts, options: Any) -> Repacking:
        return Repacking(layouts, options)

    def instances(self, problem: Repacking, target: Target) -> list[Instance[Repacking]]:
        return [RepackInstance(self, f"repack_{problem.name}")]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        yield Repacking(layouts, options).plan()


class RepackInstance(ListedInstance[Repacking]):
    def plan(self, problem: Repacking, target: Target, compute_units: int) -> Plan:
        return problem.plan()


@declares(Repack)
def repack(
    packed: Annotated[Any, takes.ArrayKind([DType.int32, DType.uint32, DType.uint8])],
    rows: Count,
    columns: Count,
    *,
    down: takes.Switch = False,
    interleaved: takes.Switch = False,
    order: Annotated[Any, takes.ArrayKind([DType.int32])] = None,
    offset: Count = 0,
    as_bytes: takes.Switch = False,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """Returns rows x columns codes in ckjit's own words, or as a byte each.

    They are packed along the rows, or `down` the columns. If `interleaved`, a word has the even
    ones first. `order` names the column that each of the result's comes from. `offset` is added.
    """
