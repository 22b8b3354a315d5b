"""How a call appears in the ids of its instance and kernels, and in a template's parameters."""

import re
from collections.abc import Iterable

from ckjit.dispatch.operation import Layouts

_OF_THE_KERNEL_ALONE = (
    r"(?<=_direct)-[a-z]+|_batched[0-9]+|_fused-[0-9a-f]+$|_gathering|_repeating|_cascade|_large"
)
_OF_THE_INSTANCE_ALONE = (
    r"_split[0-9]+|_repack-[abk-]+|_regrouped|_(twocall|blockwise|threadwise)_.*(?=_sweep)"
    r"|_(running_mean|running_var|mean|inv_std)(-[a-z0-9]+)?(?=_.*sweep)"
)


def id_in_common(id: str) -> str:
    """Of an instance and its main kernel, from the id of either."""
    return re.sub(_OF_THE_INSTANCE_ALONE, "", re.sub(_OF_THE_KERNEL_ALONE, "", id))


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
