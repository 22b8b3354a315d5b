"""Where a public function's call comes in. A repeated one is a look-up and a launch."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np

from ckjit.arrays.dtypes import is_dtype
from ckjit.arrays.libraries import BY_TYPE, is_traced, untraced
from ckjit.arrays.libraries.library import QuickLibrary
from ckjit.dispatch import execute
from ckjit.dispatch.operation import Instance, Request
from ckjit.dispatch.shortcut import Shortcut
from ckjit.manifest import recording

_CONSTANTS = (type(None), int, float, str, type, np.generic, Instance)


class Entrance:
    def __init__(self, request: Callable[..., Request], arrays: tuple[str, ...]) -> None:
        """`arrays` names the parameters of `request` that are arrays. The others are settings."""
        self._request, self._arrays = request, arrays
        settings = [name for name in inspect.signature(request).parameters if name not in arrays]
        self._names = (*arrays, *settings)
        # A call that has run only once has None: packing it would more often be a loss.
        self._shortcuts: dict[Hashable, Shortcut | None] = {}
        execute.forgetters.append(self._shortcuts.clear)

    def enter(
        self, arrays: tuple[Any, ...], settings: tuple[Any, ...], instance: Any, stream: Any
    ) -> Any:
        """`settings` may end with more, to tell apart equal values such as an axis 1 and True."""
        key: Hashable
        try:
            seen, addresses, handle = BY_TYPE[type(arrays[0])].glance(arrays, stream)
            shortcut = self._shortcuts.get(key := (seen, settings, instance))
        except Exception:  # If the call is at fault, the general way says how.
            key = shortcut = None
        if shortcut and not recording.active:
            results = shortcut.run(arrays, addresses, handle, stream)
            if results is not None:
                return results
        return self._the_general_way(arrays, settings, instance, stream, None if shortcut else key)

    def _the_general_way(
        self,
        arrays: tuple[Any, ...],
        settings: tuple[Any, ...],
        instance: Any,
        stream: Any,
        key: Hashable,
    ) -> Any:
        """Learns a shortcut for `key`, if there is one."""
        if is_traced():
            return untraced(self.enter)(arrays, settings, instance, stream)
        request = self._request(**dict(zip(self._names, arrays + settings, strict=False)))
        revision = execute.choices_revision
        results, prepared = execute.execute_and_tell(request, instance, stream)
        is_lasting = revision == execute.choices_revision
        if key and prepared and is_lasting and all(map(_is_constant, (*settings, instance))):
            shortcut = None
            if key in self._shortcuts:
                library = cast(QuickLibrary, BY_TYPE[type(arrays[0])])
                shortcut = Shortcut(prepared, library, self._arrays, request.scalars)
            elif len(self._shortcuts) >= execute.REMEMBERED_CALLS:
                self._shortcuts.clear()
            self._shortcuts[key] = shortcut
        return results


def _is_constant(setting: object) -> bool:
    """A PyTorch scalar, say, is hashed by its identity, and a dispatcher may change its mind."""
    if isinstance(setting, tuple):
        return all(type(each) is int for each in setting)
    return isinstance(setting, _CONSTANTS) or is_dtype(setting)
