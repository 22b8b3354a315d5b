"""How a reduction's work is shared between threads and blocks. No choice here needs a compile."""

from typing import NamedTuple

from ckjit.dispatch.plan import ceil_div
from ckjit.targets import Target

THREADS = 256
LOADS_IN_FLIGHT = 4

_BLOCKS_PER_UNIT = 4
_MIN_BATCHES_PER_SPLIT = 2
# Threads side by side in a column reduction: eight vectors are one cache line.
_MIN_SLOTS, _PREFERRED_SLOTS = 8, 32


class Geometry(NamedTuple):
    parts: int
    """Threads of a block that share an output; a power of two."""
    splits: int
    """Blocks that share an output."""

    @classmethod
    def for_rows(cls, outputs: int, loads: int, target: Target, may_split: bool) -> "Geometry":
        """A row gets as many threads as can each have a full batch of loads in flight."""
        parts = min(THREADS, _power_of_two_from(ceil_div(loads, LOADS_IN_FLIGHT)))
        return cls._with_splits(parts, outputs, loads, target, may_split)

    @classmethod
    def for_columns(cls, outputs: int, loads: int, target: Target, may_split: bool) -> "Geometry":
        slots = min(_PREFERRED_SLOTS if may_split else _MIN_SLOTS, _power_of_two_from(outputs))
        parts = min(THREADS // slots, _power_of_two_from(ceil_div(loads, LOADS_IN_FLIGHT)))
        return cls._with_splits(parts, outputs, loads, target, may_split)

    @classmethod
    def _with_splits(
        cls, parts: int, outputs: int, loads: int, target: Target, may_split: bool
    ) -> "Geometry":
        """Splits fill the chip once: a few blocks more would run alone, after the rest."""
        blocks = ceil_div(outputs, THREADS // parts)
        filling = _BLOCKS_PER_UNIT * target.compute_units // blocks
        worthwhile = loads // (parts * LOADS_IN_FLIGHT * _MIN_BATCHES_PER_SPLIT)
        return cls(parts, max(1, min(filling, worthwhile)) if may_split else 1)


def _power_of_two_from(count: int) -> int:
    return 1 << max(0, count - 1).bit_length()
