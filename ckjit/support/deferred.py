"""Libraries that every first call needs, and that would add a third to `import ckjit`.

A module that the import loads takes them from here. PyTorch and its kin have loaded most of them
already; otherwise opening a device does, so that the first call need not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["hashlib", "json", "msgpack", "pathlib", "platformdirs"]


class Deferred:
    """A module that is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return vars(self).setdefault(attribute, getattr(import_module(self._name), attribute))


if TYPE_CHECKING:
    import hashlib
    import json
    import pathlib

    import msgpack
    import platformdirs
else:
    hashlib, json, msgpack, pathlib, platformdirs = map(Deferred, __all__)


def load(*, with_platformdirs: bool) -> None:
    for name in __all__:
        if with_platformdirs or name != "platformdirs":
            import_module(name)
