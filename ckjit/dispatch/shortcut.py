"""A call that has run before, as one function with no loop and no look-up.

Beside the driver's 4 µs a call has 2 to spend, so the function's text is put together for it, as a
dataclass's methods are. That text is ckjit's own: a call's values reach it only as arguments.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from textwrap import indent
from typing import Any, cast

from ckjit.arrays.layout import Layout
from ckjit.arrays.libraries.library import QuickLibrary
from ckjit.cache.lookup import counters
from ckjit.dispatch.plan import Launch, Slot, Struct, TensorMap
from ckjit.dispatch.prepared import Prepared
from ckjit.manifest import recording
from ckjit.runtime.cuda import CudaFrame
from ckjit.runtime.launching import WORD_BYTES
from ckjit.runtime.stream import stream_handle

Way = Callable[[tuple[Any, ...], tuple[Any, ...], Any], Any]
"""Takes a call's arrays, settings and stream, and gives its results."""
_PASS_ON = "return otherwise(arrays, settings, stream)"


def make_shortcut(
    prepared: Prepared,
    library: QuickLibrary,
    arrays: dict[str, Any],
    numbers: dict[int, Any],
    scalars: dict[str, float],
    otherwise: Way,
) -> Way:
    """`arrays` are those of a call that has just run, with None for each that was not given.

    `numbers` are its numeric settings, by position. `otherwise` gets each call that differs from
    it, or whose arrays need a wait, a copy or an error.
    """
    writer = _Writer(prepared, library, arrays)
    lines = [
        *writer.check_numbers(numbers),
        *writer.check_arrays(),
        *writer.check_overlap(),
        *writer.allocate(),
        *writer.launch(scalars),
    ]
    body = indent("\n".join(lines), " " * 4)
    constants = writer.constants | {"otherwise": otherwise}
    return _factory(", ".join(constants), body)(*constants.values())


@lru_cache(maxsize=1024)
def _factory(constants: str, body: str) -> Callable[..., Way]:
    """Calls that differ only in their sizes share one."""
    head = f"def factory({constants}):\n  def shortcut(arrays, settings, stream):"
    source = f"{head}\n{body}\n  return shortcut"
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, "<ckjit shortcut>", "exec"), names)
    return cast(Callable[..., Way], names["factory"])


class _Writer:
    """Each slot has a number N, and in the text its array is arrayN and its address addressN."""

    def __init__(self, prepared: Prepared, library: QuickLibrary, arrays: dict[str, Any]) -> None:
        self._prepared, self._library, self._arrays = prepared, library, arrays
        call = prepared.call
        self._layouts = dict(call.layouts)
        self._written = [it for it in call.operation.written(call.options) if it in self._layouts]
        self._numbers = {name: at for at, name in enumerate(arrays) if name in self._layouts}
        self.constants: dict[str, Any] = {
            **library.names(prepared.device),
            "counters": counters,
            "device": prepared.device,
            "recording": recording.active,
            "stream_handle": stream_handle,
        }

    def check_numbers(self, numbers: dict[int, Any]) -> Iterator[str]:
        """They are known to be equal, but so are 1 and True, and 0.0 and -0.0."""
        for at, number in numbers.items():
            differs = f"type(settings[{at}]) is not {self._constant(type(number))}"
            if isinstance(number, tuple) or (number == 0 and not isinstance(number, int)):
                differs += f" or repr(settings[{at}]) != {self._constant(repr(number))}"
            yield f"if settings[{at}] is not {self._constant(number)} and ({differs}): {_PASS_ON}"

    def check_arrays(self) -> Iterator[str]:
        text = self._library.text
        yield "".join(f"array{at}, " for at in range(len(self._arrays))) + "= arrays"
        for at, array in enumerate(self._arrays.values()):
            kind = self._constant(type(array))
            differs = "{array} is not None" if array is None else f"type({{array}}) is not {kind}"
            yield f"if {_about(at, differs)}: {_PASS_ON}"
        yield f"if recording or {text.is_barred}: {_PASS_ON}"
        yield "try:"
        yield "  is_other = False"
        for name, at in self._numbers.items():
            expected = self._constant(self._library.expected(self._arrays[name]))
            yield f"  address{at} = {_about(at, text.address)}"
            yield f"  if {_about(at, text.differs, expected=expected)}: is_other = True"
            if not (layout := self._layouts[name]).aligned:  # It may even lie across elements.
                yield f"  if address{at} % {self._constant(layout.dtype.itemsize)}: is_other = True"
        yield "except RuntimeError: is_other = True"  # A sparse tensor has no address.
        yield f"if is_other: {_PASS_ON}"
        yield f"handle = {text.handle}"
        yield f"if {text.is_other_stream}: {_PASS_ON}"
        for name, at in self._numbers.items():
            must_wait = text.cannot_write if name in self._written else text.cannot_read
            yield f"if {_about(at, must_wait)}: {_PASS_ON}"

    def check_overlap(self) -> Iterator[str]:
        in_place = self._prepared.call.operation.works_in_place
        for name in self._written:
            low, high = self._layouts[name].byte_range()
            for other, layout in self._layouts.items():
                if other != name:
                    other_low, other_high = layout.byte_range()
                    least, most = self._constant(low - other_high), self._constant(high - other_low)
                    distance = f"address{self._numbers[other]} - address{self._numbers[name]}"
                    may_be_same = (name, other) in in_place and layout == self._layouts[name]
                    clashes = f"{least} < {distance} < {most}" + f" and {distance}" * may_be_same
                    yield f"if {clashes}: {_PASS_ON}"

    def allocate(self) -> Iterator[str]:
        prepared, library = self._prepared, self._library

        def new(name: str, maker: object) -> Iterator[str]:
            at = self._number(name)
            yield f"array{at} = {self._constant(maker)}(handle, stream)"
            yield f"address{at} = {_about(at, library.text.address)}"

        for name, layout in prepared.results.items():
            if name not in self._layouts:
                yield from new(name, library.maker(layout, prepared.device))
        if prepared.workspace_bytes:
            whole = Layout.of_bytes(prepared.workspace_bytes)
            yield from new("the workspace", library.workspace_maker(whole, prepared.device))
            start = f"address{self._numbers['the workspace']}"
            for name, offset in prepared.workspace_offsets.items():
                yield f"address{self._number(name)} = {start} + {self._constant(offset)}"

    def launch(self, scalars: dict[str, float]) -> Iterator[str]:
        """A launch lets other threads run, so each takes a set of frames for itself."""
        prepared, numbers = self._prepared, self._numbers

        def pack(*addresses: int) -> list[Any]:
            return list(_frames(prepared, scalars | dict(zip(numbers, addresses, strict=True))))

        idle, addresses = self._constant([]), ", ".join(f"address{at}" for at in numbers.values())
        yield f"try: frames = {idle}.pop()"
        yield f"except IndexError: frames = {self._constant(pack)}({addresses})"
        for at, (launch, loaded) in enumerate(
            zip(prepared.plan.launches, prepared.launches, strict=True)
        ):
            yield f"frame, words, stream_word, try_launch, movers = frames[{at}]"
            for offset, part in _open_parts(launch, loaded.launcher.layout.offsets):
                if isinstance(part, TensorMap):
                    yield f"movers[{offset}](address{numbers[part.slot.name]})"
                elif part.name in numbers:
                    yield f"words[{offset // WORD_BYTES}] = address{numbers[part.name]}"
            yield "stream_word[0] = handle"
            yield "if try_launch(): frame.launch(handle)"
        yield f"{idle}.append(frames)"
        yield from (_about(numbers[name], self._library.text.note_write) for name in self._written)
        yield f"counters.memory_hits += {len(prepared.launches)}"
        yield "return " + ", ".join(f"array{numbers[name]}" for name in prepared.results)

    def _constant(self, value: object) -> str:
        self.constants[name := f"constant{len(self.constants)}"] = value
        return name

    def _number(self, name: str) -> int:
        self._numbers[name] = len(self._arrays) + len(self._numbers)
        return self._numbers[name]


def _about(number: int, text: str, **more: str) -> str:
    return text.format(array=f"array{number}", address=f"address{number}", **more)


def _frames(prepared: Prepared, slots: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """For each launch: its frame, the parts that a call needs, and what moves each tensor map."""
    for launch, loaded in zip(prepared.plan.launches, prepared.launches, strict=True):
        frame = loaded.launcher.new_frame()
        frame.fill(*loaded.geometry, loaded.arguments.filled(slots))
        movers = {
            offset: cast(CudaFrame, frame).tensor_map_mover(offset)
            for offset, part in _open_parts(launch, loaded.launcher.layout.offsets)
            if isinstance(part, TensorMap)
        }
        yield frame, frame.words, frame.stream_word, frame.try_launch, movers


def _open_parts(launch: Launch, offsets: Sequence[int]) -> Iterator[tuple[int, Slot | TensorMap]]:
    """Each with its offset among the packed arguments."""
    for offset, argument in zip(offsets, launch.arguments, strict=True):
        if isinstance(argument, Struct):
            for at, (_, member) in enumerate(argument.members):
                if isinstance(member, Slot):
                    yield offset + at * WORD_BYTES, member
        elif isinstance(argument, Slot | TensorMap):
            yield offset, argument
