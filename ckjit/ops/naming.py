"""How a call's arrays appear in an instance's id and among a template's parameters."""

from collections.abc import Iterable

from ckjit.dispatch.operation import Layouts


def types_in_id(layouts: Layouts, names: Iterable[str]) -> str:
    """The type of x, then each of these arrays that is there, with its type if that differs."""
    usual = layouts["x"].dtype
    parts = [usual.name]
    for name in names:
        if name in layouts and layouts[name].dtype is not usual:
            parts.append(f"{name}-{layouts[name].dtype.name}")
        elif name in layouts and name not in ("out", "dy"):
            parts.append(name)
    return "_".join(parts)


def element_type(layouts: Layouts, name: str) -> str:
    """See kernel_src/common/optional.h."""
    return layouts[name].dtype.cpp if name in layouts else "Absent"
