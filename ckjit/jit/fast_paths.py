"""What the fast paths of operations and of users' kernels share: their table, and their guards.

Beside the driver's 4 µs a call has 2 to spend, so each is a generated function with no loop.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, cast

from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.libraries.library import FastLibrary
from ckjit.runtime.device import Device
from ckjit.runtime.stream import stream_handle
from ckjit.storage import recording
from ckjit.storage.lookup import counters
from ckjit.support import memos
from ckjit.support.generated import generate

CallPath = Callable[..., Any]
# Calls that share a key, which are tried in turn.
_MOST_VARIANTS = 16


class FastPaths:
    """Fast paths by key. Each passes on what is not its own: to an earlier one, or to `general`."""

    def __init__(self, general: CallPath) -> None:
        self.by_key: dict[object, CallPath] = {}
        self._general = general
        self._variants: dict[object, set[object]] = {}
        self._seen_once: set[object] = set()
        memos.forgetters.append(self._forget)

    def learn(self, key: object, variant: object, make: Callable[[CallPath], CallPath]) -> None:
        """Makes a path at a call's second sight, since one that is never taken is a loss."""
        if (key, variant) not in self._seen_once:
            if len(self._seen_once) >= memos.REMEMBERED_CALLS:
                self._forget()
            self._seen_once.add((key, variant))
        else:
            self.add(key, variant, make)

    def add(self, key: object, variant: object, make: Callable[[CallPath], CallPath]) -> None:
        if key not in self._variants and len(self._variants) >= memos.REMEMBERED_CALLS:
            self._forget()
        variants = self._variants.setdefault(key, set())
        if variant not in variants and len(variants) < _MOST_VARIANTS:
            _forget_at_fork()
            variants.add(variant)
            self.by_key[key] = make(self.by_key.get(key, self._general))

    def _forget(self) -> None:
        for memo in (self.by_key, self._variants, self._seen_once):
            memo.clear()


class PathWriter:
    """Writes a fast path. The array of slot number N is arrayN in it, and its address addressN."""

    def __init__(self, parameters: Iterable[str], library: FastLibrary, device: Device) -> None:
        self.parameters, self.text = ", ".join(parameters), library.text
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {"counters": counters, "recording": recording.active}
        self._constants.update(library.names(device), device=device, stream_handle=stream_handle)

    def constant(self, value: object) -> str:
        self._constants[name := f"constant{len(self._constants)}"] = value
        return name

    def pass_on_if(self, *conditions: str) -> None:
        if condition := " or ".join(filter(None, conditions)):
            self.lines.append(f"if {condition}: return otherwise({self.parameters})")

    def guard(self, arrays: dict[int, Any], facts: Any, written: Any, keyed: int = 0) -> None:
        """Passes on arrays that differ from these in `facts`, or need a wait or a copy.

        The shapes of the first `keyed` have been matched already.
        """
        text = self.text
        self.pass_on_if("recording", text.is_barred)
        self.lines += ["try:", "    is_other = False"]
        for at, array in arrays.items():
            itemsize = self.constant(to_dtype(array.dtype, "an array").itemsize)
            left = tuple(fact for fact in facts if at >= keyed or fact != "{array}.shape")
            pairs = zip(left, facts_of(array, text.address, left), strict=True)
            differences = [f"{about(at, fact)} != {self.constant(value)}" for fact, value in pairs]
            differences += filter(None, [about(at, text.is_refused), f"address{at} % {itemsize}"])
            self.lines.append(f"    address{at} = {about(at, text.address)}")
            self.lines.append(f"    if {' or '.join(differences)}: is_other = True")
        self.lines.append("except RuntimeError: is_other = True")  # A sparse tensor has no address.
        self.pass_on_if("is_other")
        self.lines.append(f"handle = {text.handle}")
        waits = [about(at, text.cannot_read) for at in arrays if at not in written]
        waits += [about(at, text.cannot_write) for at in written]
        self.pass_on_if(text.is_other_stream, *waits)

    def finish(
        self, name: str, written: Iterable[int], launches: int, result: str, otherwise: CallPath
    ) -> CallPath:
        self.lines += filter(None, (about(at, self.text.note_write) for at in written))
        self.lines += [f"counters.memory_hits += {launches}", f"return {result}"]
        self._constants["otherwise"] = otherwise
        return generate(name, self.parameters, self.lines, self._constants)


def about(number: int, text: str) -> str:
    return text.format(array=f"array{number}", address=f"address{number}")


def facts_of(array: Any, address: str, facts: Sequence[str]) -> tuple[Any, ...]:
    return cast(tuple[Any, ...], _reader(address, facts)(array))


@cache
def _reader(address: str, facts: tuple[str, ...]) -> CallPath:
    body = [f"address0 = {address}", f"return {', '.join(facts)},"]
    return generate("facts", "array0", [about(0, line) for line in body], {})


@cache
def _forget_at_fork() -> None:
    """It is the general path that tells a child why it cannot use the GPU."""
    os.register_at_fork(after_in_child=memos.forget_choices)
