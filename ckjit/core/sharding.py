"""How a call can be divided between devices, each of which makes it on its own part."""

from collections.abc import Iterable

from ckjit.arrays.layout import Layouts

Sharding = dict[str, int | None]
"""The axis along which each array is divided. One that is not named is whole on every device.

A result that no such axis reaches is the sum of the devices'. None is for an array that is added to
that sum, and so must count once.
"""


def along(axis: int, layouts: Layouts, names: Iterable[str]) -> Sharding:
    """Divides those that are given and do not broadcast along `axis`, which counts from the end."""
    shapes = {name: layouts[name].shape for name in names if name in layouts}
    return {
        name: len(it) + axis for name, it in shapes.items() if len(it) >= -axis and it[axis] != 1
    }
