"""How a call appears in the ids of its instance and kernels, and in a template's parameters."""

from collections.abc import Collection, Iterable

from ckjit.arrays.layout import Layouts


def types_in_id(
    layouts: Layouts, names: Iterable[str], always: Collection[str] = ("out",), data: str = "x"
) -> str:
    """Returns the data's type, then each array that is there, with its type if that differs.

    Those in `always` are in every call, so only a type that differs is told.
    """
    usual = layouts[data].dtype
    parts = [usual.name]
    for name in names:
        if name in layouts and layouts[name].dtype is not usual:
            parts.append(f"{name}-{layouts[name].dtype.name}")
        elif name in layouts and name not in always:
            parts.append(name)
    return "_".join(parts)


def element_type(layouts: Layouts, name: str) -> str:
    """See kernel_src/common/optional.h."""
    return layouts[name].dtype.cpp if name in layouts else "Absent"
