"""A call that has run before, packed but for its addresses."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, cast

from ckjit.arrays.layout import Layout
from ckjit.arrays.libraries.library import QuickLibrary
from ckjit.cache.lookup import counters
from ckjit.dispatch.plan import Launch, Slot, Struct, TensorMap
from ckjit.dispatch.prepared import Prepared
from ckjit.runtime.cuda import CudaFrame
from ckjit.runtime.launching import WORD_BYTES


class _Packed:
    """A call's launches, for one thread at a time. A place is one in the list of addresses."""

    __slots__ = ("addresses", "launches", "tensor_maps", "words")

    def __init__(
        self,
        prepared: Prepared,
        scalars: dict[str, float],
        places: dict[str, int],
        addresses: list[int],
    ) -> None:
        self.addresses: list[int] | None = None
        self.launches: list[Callable[[int], None]] = []
        self.words: list[tuple[memoryview, int, int]] = []
        self.tensor_maps: list[tuple[Callable[[int], None], int]] = []
        slots = scalars | {name: addresses[place] for name, place in places.items()}
        for launch, loaded in zip(prepared.plan.launches, prepared.launches, strict=True):
            frame = loaded.launcher.new_frame()
            frame.fill(*loaded.geometry, loaded.arguments.filled(slots))
            self.launches.append(frame.launch)
            for offset, part in _open_parts(launch, loaded.launcher.layout.offsets):
                if isinstance(part, TensorMap):
                    move = cast(CudaFrame, frame).tensor_map_mover(offset)
                    self.tensor_maps.append((move, places[part.slot.name]))
                elif part.name in places:
                    self.words.append((frame.words, offset // WORD_BYTES, places[part.name]))


class Shortcut:
    """A call's addresses are those of the arrays in `names`, its new results and its workspace."""

    def __init__(
        self,
        prepared: Prepared,
        library: QuickLibrary,
        names: Sequence[str],
        scalars: dict[str, float],
    ) -> None:
        self._prepared, self._library, self._scalars = prepared, library, scalars
        call, device = prepared.call, prepared.device
        given = dict(call.layouts)
        new = {name: layout for name, layout in prepared.results.items() if name not in given}
        self._places = {name: names.index(name) for name in given}
        pieces = prepared.workspace_offsets if prepared.workspace_bytes else {}
        for place, name in enumerate([*new, *pieces], len(names)):
            self._places[name] = place

        written = [name for name in call.operation.written(call.options) if name in given]
        self._written = [self._places[name] for name in written]
        self._clashes = list(self._distances_that_clash(written, given))
        self._makers = [library.maker(layout, device) for layout in new.values()]
        self._make_workspace = None
        if prepared.workspace_bytes:
            workspace = Layout.of_bytes(prepared.workspace_bytes)
            self._make_workspace = library.workspace_maker(workspace, device)
        self._results = itemgetter(*(self._places[name] for name in prepared.results))
        self._launch_count = len(prepared.launches)
        self._idle: list[_Packed] = []

    def run(self, arrays: tuple[Any, ...], addresses: list[int], stream: int, owner: Any) -> Any:
        """The results; or None, with nothing done, if the call needs more care."""
        for place in self._written:
            if not self._library.claim(arrays[place], stream):
                return None
        if self._makers:
            for make in self._makers:
                arrays += (result := make(stream, owner),)
                addresses.append(self._library.address(result))
        if self._make_workspace:
            start = self._library.address(_held := self._make_workspace(stream, owner))
            addresses += map(start.__add__, self._prepared.workspace_offsets.values())

        # A launch lets other threads run, so each takes frames for itself.
        try:
            packed = self._idle.pop()
        except IndexError:
            packed = _Packed(self._prepared, self._scalars, self._places, addresses)
        if addresses != packed.addresses:
            for written, other, low, high, may_be_same in self._clashes:
                distance = addresses[other] - addresses[written]
                if low < distance < high and (distance or not may_be_same):
                    self._idle.append(packed)
                    return None
            for words, at, place in packed.words:
                words[at] = addresses[place]
            for move, place in packed.tensor_maps:
                move(addresses[place])
            packed.addresses = addresses
        for launch in packed.launches:
            launch(stream)
        self._idle.append(packed)
        counters.memory_hits += self._launch_count
        return self._results(arrays)

    def _distances_that_clash(
        self, written: list[str], layouts: dict[str, Layout]
    ) -> Iterator[tuple[int, int, int, int, bool]]:
        """The bounds on the distance between two arrays within which their ranges meet."""
        in_place = self._prepared.call.operation.works_in_place
        for name in written:
            low, high = layouts[name].byte_range()
            for other in layouts.keys() - {name}:
                other_low, other_high = layouts[other].byte_range()
                may_be_same = (name, other) in in_place and layouts[name] == layouts[other]
                places = self._places[name], self._places[other]
                yield *places, low - other_high, high - other_low, may_be_same


def _open_parts(launch: Launch, offsets: Sequence[int]) -> Iterator[tuple[int, Slot | TensorMap]]:
    """Each with its offset among the packed arguments."""
    for offset, argument in zip(offsets, launch.arguments, strict=True):
        if isinstance(argument, Struct):
            for at, (_, member) in enumerate(argument.members):
                if isinstance(member, Slot):
                    yield offset + at * WORD_BYTES, member
        elif isinstance(argument, Slot | TensorMap):
            yield offset, argument
