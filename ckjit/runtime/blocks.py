"""Blocks of device memory, and lists of idle ones by size class."""

from collections import deque
from collections.abc import Iterator

from ckjit.runtime.graphs import Graph

_SMALLEST = 512
_CLASS_BITS = 4
_CLASSES_AN_OCTAVE = 1 << _CLASS_BITS


def size_class(nbytes: int) -> tuple[int, int]:
    """Returns the number and the size of the smallest class that holds so many bytes."""
    last = max(nbytes, _SMALLEST) - 1
    shift = last.bit_length() - _CLASS_BITS - 1
    steps = (last >> shift) + 1
    return shift * _CLASSES_AN_OCTAVE + steps, steps << shift


class Block:
    __slots__ = ("freed_at", "graphs", "pointer", "queue", "size", "size_class")

    def __init__(self, pointer: int, size: int) -> None:
        self.pointer, self.size = pointer, size
        number, whole = size_class(size)
        self.size_class = number - (size < whole)
        self.queue: object = None
        """The stream that took it and then, once it is freed, the one that used it last."""
        self.freed_at = 0
        self.graphs: tuple[Graph, ...] = ()
        """Those that may touch it at any replay."""


class IdleBlocks:
    def __init__(self) -> None:
        self._by_class: dict[int, deque[Block]] = {}

    def __bool__(self) -> bool:
        return any(self._by_class.values())

    def add(self, block: Block) -> None:
        if (blocks := self._by_class.get(block.size_class)) is None:
            blocks = self._by_class[block.size_class] = deque()
        blocks.append(block)

    def take(self, number: int) -> Block | None:
        """Returns the best fit that is at most twice as large as that class."""
        for each in range(number, number + _CLASSES_AN_OCTAVE + 1):
            if blocks := self._by_class.get(each):
                return blocks.pop()
        return None

    def take_freed_before(self, moment: float) -> list[Block]:
        taken = []
        for number, blocks in list(self._by_class.items()):
            while blocks and blocks[0].freed_at < moment:
                taken.append(blocks.popleft())
            if not blocks:
                del self._by_class[number]
        return taken

    def __iter__(self) -> Iterator[Block]:
        return (block for blocks in list(self._by_class.values()) for block in list(blocks))
