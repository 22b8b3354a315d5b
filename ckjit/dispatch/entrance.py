"""Where a public function's call comes in. A repeated one is a look-up and a launch."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ckjit.arrays.dtypes import is_dtype
from ckjit.arrays.libraries import is_traced, quick_library_of, untraced
from ckjit.dispatch import execute
from ckjit.dispatch.operation import Instance, Request
from ckjit.dispatch.prepared import Prepared

if TYPE_CHECKING:
    from ckjit.dispatch.shortcut import Way

_CONSTANTS = (type(None), int, float, str, type, np.generic, Instance)
_NUMERIC = (int, float, np.number, np.bool_, tuple)
# Calls with one first shape and one set of settings, which are tried in turn.
_MOST_VARIANTS = 16


class Entrance:
    def __init__(
        self, request: Callable[..., Request], arrays: tuple[str, ...], settings: tuple[str, ...]
    ) -> None:
        """`arrays` and `settings` name the parameters of `request`, in the order of `enter`'s."""
        self._request, self._arrays, self._settings = request, arrays, settings
        self.shortcuts: dict[object, Way] = {}
        """By first shape and settings. Each passes on to an earlier one what is not its own."""
        self._variants: dict[object, set[object]] = {}
        self._seen_once: set[object] = set()
        execute.forgetters.append(self._forget)

    def enter(self, arrays: tuple[Any, ...], settings: tuple[Any, ...], stream: Any) -> Any:
        """After the named settings come the instance, and anything that tells more calls apart."""
        try:
            way = self.shortcuts[arrays[0].shape, settings]
        except Exception:  # If the call is at fault, the general way says how.
            way = self.general_way
        return way(arrays, settings, stream)

    def general_way(self, arrays: tuple[Any, ...], settings: tuple[Any, ...], stream: Any) -> Any:
        if is_traced():
            return untraced(self.enter)(arrays, settings, stream)
        named = dict(zip(self._arrays, arrays, strict=True))
        request = self._request(**named, **dict(zip(self._settings, settings, strict=False)))
        revision, instance = execute.choices_revision, settings[len(self._settings)]
        results, prepared = execute.execute_and_tell(request, instance, stream)
        is_lasting = revision == execute.choices_revision
        if prepared and is_lasting and all(map(_is_constant, settings)):
            self._learn(settings, prepared, named, request.scalars)
        return results

    def _learn(
        self,
        settings: tuple[Any, ...],
        prepared: Prepared,
        arrays: dict[str, Any],
        scalars: dict[str, float],
    ) -> None:
        """At the second sight, since a shortcut for a call that never returns is a loss."""
        given = [each for each in arrays.values() if each is not None]
        if not (library := quick_library_of(given)):
            return
        key = (given[0].shape, settings)
        named = settings[: len(self._settings)]
        numbers = {at: each for at, each in enumerate(named) if isinstance(each, _NUMERIC)}
        spelt = [(type(each), repr(each)) for each in numbers.values()]
        kinds = [(type(each), library.expected(each)) for each in given]
        variant = (key, prepared.call, prepared.device, *spelt, *kinds)
        if variant not in self._seen_once:
            if len(self._seen_once) >= execute.REMEMBERED_CALLS:
                self._forget()
            self._seen_once.add(variant)
            return
        variants = self._variants.setdefault(key, set())
        if variant not in variants and len(variants) < _MOST_VARIANTS:
            from ckjit.dispatch.shortcut import make_shortcut

            _forget_at_fork()
            variants.add(variant)
            earlier = self.shortcuts.get(key, self.general_way)
            self.shortcuts[key] = make_shortcut(
                prepared, library, arrays, numbers, scalars, earlier
            )

    def _forget(self) -> None:
        for memo in (self.shortcuts, self._variants, self._seen_once):
            memo.clear()


@cache
def _forget_at_fork() -> None:
    """It is the general way that tells a child why it cannot use the GPU."""
    os.register_at_fork(after_in_child=execute.forget_choices)


def _is_constant(setting: object) -> bool:
    """A PyTorch scalar, say, is hashed by its identity, and a dispatcher may change its mind."""
    if isinstance(setting, tuple):
        return all(type(each) is int for each in setting)
    return isinstance(setting, _CONSTANTS) or is_dtype(setting)
