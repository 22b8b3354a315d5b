"""What keeps `import ckjit` quick: public names whose modules are imported on first use."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def without_collecting() -> Iterator[None]:
    """An import makes next to no garbage, and looking for it takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def lazy_names(
    namespace: dict[str, Any], modules: dict[str, tuple[str, ...]], submodules: tuple[str, ...] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`, which hides `submodules` from `help`."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name in submodules:
            return import_module(f"{namespace['__name__']}.{name}")
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, getattr(import_module(homes[name]), name))

    return find, lambda: sorted({*namespace, *homes})
