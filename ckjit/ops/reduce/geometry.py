"""How a reduction's work is shared between threads and blocks. No size here needs a compile."""

from typing import NamedTuple

from ckjit.dispatch.plan import ceil_div
from ckjit.targets import Target

THREADS = 256

# Loads in flight on a compute unit, per thread of one block: enough to saturate memory.
_SATURATING_LOADS = 16
_MIN_BATCHES_PER_SPLIT = 2
# Threads side by side in a column reduction: eight vectors are one cache line.
_COLUMN_SLOTS = 8


def loads_in_flight(columns: bool) -> int:
    """A split of columns leaves many partial results, so columns take fewer, deeper blocks."""
    return 8 if columns else 4


class Geometry(NamedTuple):
    parts: int
    """Threads of a block that share an output; a power of two."""
    splits: int
    """Blocks that share an output."""

    @classmethod
    def of(cls, columns: bool, outputs: int, loads: int, target: Target) -> "Geometry":
        """An output of `loads` loads gets as many threads as can each have a full batch.

        Splits fill the chip once and no more: a few further blocks would run alone, after the rest.
        """
        batch = loads_in_flight(columns)
        slots = min(_COLUMN_SLOTS, _power_of_two_from(outputs)) if columns else 1
        parts = min(THREADS // slots, _power_of_two_from(ceil_div(loads, batch)))
        blocks = ceil_div(outputs, THREADS // parts)
        filling = _SATURATING_LOADS // batch * target.compute_units // blocks
        worthwhile = loads // (parts * batch * _MIN_BATCHES_PER_SPLIT)
        return cls(parts, max(1, min(filling, worthwhile)))


def _power_of_two_from(count: int) -> int:
    return 1 << max(0, count - 1).bit_length()
