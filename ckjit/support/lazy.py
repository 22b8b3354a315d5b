"""What keeps `import ckjit` quick: public names whose modules are imported on first use."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Python 3.12 freezes a few hundred objects itself. A program that freezes has many thousands.
_FROZEN_BY_PYTHON = 2000


@contextmanager
def without_collecting() -> Iterator[None]:
    """An import makes next to no garbage, and looking for it takes a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            # This makes them old at once, which spares the two collections that would.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def lazy_names(
    namespace: dict[str, Any], by_module: dict[str, str], submodules: tuple[str, ...] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Returns a package's `__getattr__` and `__dir__`, which hides `submodules` from `help`.

    `by_module` has the names in each of its modules, with spaces between.
    """
    homes = {name: module for module, names in by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name in submodules:
            return import_module(f"{namespace['__name__']}.{name}")
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        home = import_module(f"{namespace['__name__']}.{homes[name]}")
        return namespace.setdefault(name, getattr(home, name))

    return find, lambda: sorted({*namespace, *homes})
