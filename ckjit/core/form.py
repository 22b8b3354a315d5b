"""How a manifest describes an operation's arrays briefly."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.array_tables import checked_shape
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, part_of
from ckjit.core.parameters import Option
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError
from ckjit.storage.lines import Table

Landmarks = Mapping[str, Sequence[int]]


class Form:
    """The default: `dtype` and `shape` give the required arrays, and the others are alike.

    Stored records depend on what each method gives, so no release may change it.
    """

    shorthand_keys: ClassVar[tuple[str, ...]] = ("dtype", "shape")
    size_keys: ClassVar[tuple[str, ...]] = ()
    """Those of `shorthand_keys` that hold one size, or a range."""

    def __init__(self, operation: Operation[Any]) -> None:
        self.operation = operation
        lists = [name for name, kind in operation.kinds(Option).items() if "[]" in kind.schema]
        self.list_keys = ["shape", *lists]
        """Those of which one value is a list."""

    def main_layouts(self, entry: Table) -> Layouts:
        """Returns the required arrays from the shorthand, whose types are already DTypes."""
        if "shape" not in entry:
            raise ArgumentError("it has no shape")
        layout = Layout.row_major(checked_shape(entry["shape"], "shape"), entry["dtype"])
        return dict.fromkeys(self.operation.required, layout)

    def shorthand(self, layouts: Layouts) -> Table | None:
        """Returns a guess at the shorthand, which is used if it gives the required arrays back."""
        data = layouts[self.operation.data]
        return {"dtype": data.dtype.name, "shape": list(data.shape)}

    def natural(self, slot: str, layouts: Layouts, entry: Table) -> Layout:
        """Returns what `true` stands for in this slot, beside the required arrays."""
        data = layouts[self.operation.data]
        return Layout.row_major(data.shape, data.dtype)

    def natural_out(self, result: Layout, entry: Table) -> Layout:
        """Returns what `out = true` stands for, given what the call would allocate."""
        return result

    def implied(self, entry: Table) -> Table:
        """Returns the keys that go without saying beside these."""
        return {"out": True} if self.operation.reads_out(entry) else {}

    def landmarks(self, sizes: Mapping[str, range], layouts: Layouts) -> Landmarks | None:
        """Returns a few of each size, around which is every instance that is chosen for any.

        `layouts` are those of one call in the ranges.
        """
        return None

    def instances_around(self, call: Spec, sizes: Mapping[str, int]) -> list[Instance[Any]]:
        """Returns those that may be chosen around a landmark, as these of its sizes vary."""
        return call.instances()

    def usual_calls(self, signature: Mapping[str, Any]) -> Table:
        """Returns an entry with the calls for which a registry's kernel is warmed."""
        shapes = [[rows, 2**bits] for rows in (64, 16384) for bits in range(6, 15)]
        return {"dtype": signature["dtype"], "shape": shapes}


def form_of(operation: Operation[Any]) -> Form:
    return cast(Form, part_of(operation, "form", Form))
