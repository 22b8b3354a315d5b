"""How threads share out an operation with no reduction: kernel_src/rows/patches.h."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.core import axes
from ckjit.core.axes import Axes, Axis
from ckjit.core.plan import Launch
from ckjit.jit.template import built_in_kernel
from ckjit.rows.problem import strides_in
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div, power_of_two_up_to
from ckjit.targets import max_grid_x

_THREADS = 256
_USUAL_LINES, _MOST_LINES = 4, 8
# What a thread loads at once, and has registers for.
_MOST_HELD_BYTES = 128
_LINE_BYTES, _LANES = 128, 32
_LETTERS = {"kAlong": "v", "kOneLine": "o", "kAcross": "t", "kRepeated": "r", "kGathered": "g"}


class Operand(NamedTuple):
    strides: Sequence[int]
    """One for each axis of the result."""
    itemsize: int
    aligned: bool

    @classmethod
    def of(cls, layout: Layout, shape: tuple[int, ...]) -> "Operand":
        return cls(strides_in(shape, layout, None), layout.dtype.itemsize, layout.aligned)


@dataclass(frozen=True)
class Patches:
    axes: Axes
    """In the result's order. The first runs along a line."""
    width: int
    lines: int
    accesses: tuple[str, ...]
    across: int = 0
    """The axis on which a patch's lines are neighbours, if not 0."""
    tile: tuple[int, int] | None = None
    """The patches along and across that neighbouring threads take, where an input is turned."""
    is_general: bool = False

    @classmethod
    def ranked(cls, shape: tuple[int, ...], operands: Sequence[Operand]) -> list["Patches"]:
        """Returns those that suit, the best first. The first operand is the result."""
        walked = _merged(shape, operands)
        turned = [(at, _innermost(walked, at)) for at in range(1, len(operands))]
        if turned := [(at, axis) for at, axis in turned if axis and walked[0].strides[at]]:
            tiled = [_turning(walked, operands, turned[0][1])]
        else:
            tiled = _repeating(walked, operands)
        return [*tiled, _flat(walked, operands)]

    @classmethod
    def general(cls, shape: tuple[int, ...], operands: Sequence[Operand]) -> "Patches":
        walked = axes.padded(_merged(shape, operands), len(shape))
        return cls(walked, 1, _USUAL_LINES, ("kGathered",) * len(operands), is_general=True)

    @property
    def algorithm(self) -> str:
        return "tiled" if self.across else "flat"

    @property
    def name(self) -> str:
        accesses = "".join(map(_LETTERS.__getitem__, self.accesses))
        sizes = f"{self.lines}x{self.width}_{accesses}_axes{len(self._places)}"
        return f"{'general' if self.is_general else self.algorithm}_{sizes}{'_wide' * self._wide}"

    def launch(self, path: str, id: str, arguments: tuple[Any, ...], **parameters: Any) -> Launch:
        """For a template whose arguments follow the mapping."""
        inner, across, count = self.axes[0], self.axes[self.across], axes.count(self._places)
        limits = (count, inner.size // self.width, across.size, inner.size % self.width)
        packed = axes.pack(self._wide, *self._places, *inner.strides, *across.strides, *limits)
        sizes = (len(self._places), _THREADS, self.width, self.lines, int(self.across > 0))
        listed = (axes.offset_type(self._wide), *sizes, *(f"Access::{it}" for it in self.accesses))
        mapping = f"Patches<{', '.join(map(str, listed))}>"
        kernel = built_in_kernel(
            path, f"{id}_{self.name}", MAPPING=mapping, THREADS=_THREADS, **parameters
        )
        blocks = ceil_div(count, _THREADS * (1 if self.across else self.lines))
        grid = (max(1, min(blocks, max_grid_x(_THREADS))), 1, 1)
        return Launch(kernel, grid, _THREADS, (packed, *arguments), start=Start.EARLY)

    @property
    def _places(self) -> Axes:
        """The axes of the vectors, or of the patches with their places along and across."""
        inner, *outer = self.axes
        found = [Axis(inner.size // self.width, inner.scaled(self.width)), *outer]
        if not self.across:
            return tuple(found)
        found = [
            Axis(axis.size, (*axis.strides, int(at == 0), int(at == self.across)))
            for at, axis in enumerate(found)
        ]
        found[self.across] = _in_steps(found[self.across], self.lines)
        tile = []
        for at, size in zip((0, self.across), self.tile or (), strict=False):
            tile.append(found[at]._replace(size=size))
            found[at] = _in_steps(found[at], size)
        return (*tile, *found)

    @property
    def _wide(self) -> bool:
        count = axes.count(self._places) + _THREADS * self.lines
        return self.is_general or axes.needs_wide_offsets(self._places, count)


def _flat(walked: Axes, operands: Sequence[Operand]) -> Patches:
    # With one axis, the kernel takes the elements after the last whole vector one by one.
    whole = walked if len(walked) > 1 else (walked[0]._replace(size=VECTOR_BYTES),)
    width = _width(whole, operands)
    accesses = _accesses(whole, operands, width)
    most = _USUAL_LINES if width > 1 else _MOST_LINES
    lines = min(
        most, power_of_two_up_to(_MOST_HELD_BYTES // _line_bytes(operands, accesses, width))
    )
    return Patches(walked, width, lines, accesses)


def _turning(walked: Axes, operands: Sequence[Operand], across: int) -> Patches:
    """A thread loads vectors across and stores vectors along, so its registers transpose."""
    others = [axis for at, axis in enumerate(walked) if at != across]
    turned = {
        at: axes.vector_width(VECTOR_BYTES // each.itemsize, walked[across], others, [at])
        for at, each in enumerate(operands)
        if at and each.aligned
    }
    turned = {at: width for at, width in turned.items() if width > 1}
    width = min(_MOST_LINES, _width(walked, operands))
    held = _line_bytes(operands, _accesses(walked, operands, width), width)
    lines = min(_MOST_LINES, power_of_two_up_to(2 * _MOST_HELD_BYTES // held), *turned.values())
    accesses = list(_accesses(walked, operands, width))
    for at in turned:
        accesses[at] = "kAcross"
    along = min(walked[0].size // width, _LANES, _LINE_BYTES // (width * operands[0].itemsize))
    tile = along, min(ceil_div(walked[across].size, lines), _THREADS // along)
    return Patches(walked, width, lines, tuple(accesses), across, tile)


def _repeating(walked: Axes, operands: Sequence[Operand]) -> list[Patches]:
    """An input that several lines have in common is loaded once for them all."""
    width = _width(walked, operands)
    accesses = _accesses(walked, operands, width)
    for across, axis in list(enumerate(walked))[1:] if width > 1 else ():
        shared = [
            it == "kAlong" and not step for it, step in zip(accesses, axis.strides, strict=True)
        ]
        if any(shared) and axis.size >= _USUAL_LINES:
            own = tuple("kOneLine" if it else old for it, old in zip(shared, accesses, strict=True))
            fitting = power_of_two_up_to(_MOST_HELD_BYTES // _line_bytes(operands, own, width))
            return [Patches(walked, width, min(_USUAL_LINES, fitting), own, across)]
    return []


def _merged(shape: tuple[int, ...], operands: Sequence[Operand]) -> Axes:
    strides = zip(*(each.strides for each in operands), strict=True)
    return axes.merged((Axis(*axis) for axis in zip(shape, strides, strict=True)), 0, len(operands))


def _innermost(walked: Axes, array: int) -> int:
    return min(range(len(walked)), key=lambda at: walked[at].rank_in(array))


def _width(walked: Axes, operands: Sequence[Operand]) -> int:
    """Of the result's vectors. Of the inputs, only one that repeats may take two loads."""
    inner, *outer = walked
    streamed = (at for at, step in enumerate(inner.strides) if step == 1)
    sizes = (operands[at].itemsize for at in streamed if all(axis.strides[at] for axis in outer))
    widest = VECTOR_BYTES // max(sizes, default=VECTOR_BYTES)
    return axes.vector_width(widest, inner, outer, [0]) if operands[0].aligned else 1


def _accesses(walked: Axes, operands: Sequence[Operand], width: int) -> tuple[str, ...]:
    inner, *outer = walked

    def access(at: int) -> str:
        fits = operands[at].aligned and axes.vector_width(width, inner, outer, [at]) == width
        return "kAlong" if width == 1 or fits else "kGathered" if inner.strides[at] else "kRepeated"

    return tuple(map(access, range(len(operands))))


def _line_bytes(operands: Sequence[Operand], accesses: Sequence[str], width: int) -> int:
    """In registers, of the inputs that each line loads anew."""
    counts = ({"kOneLine": 0, "kRepeated": 1}.get(each, width) for each in accesses[1:])
    pairs = zip(operands[1:], counts, strict=True)
    return max(4, sum(4 * math.ceil(each.itemsize * count / 4) for each, count in pairs))


def _in_steps(axis: Axis, step: int) -> Axis:
    return Axis(ceil_div(axis.size, step), axis.scaled(step))
