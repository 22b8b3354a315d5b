"""LDS bank conflicts.

The hardware serves a wave's lanes in phases. Within a phase, each further distinct dword asked of
one bank costs a cycle, and those extra cycles are what is counted.
"""

from collections import Counter
from functools import cache

import numpy as np

from amdsim.memory import Array

INACTIVE = -1
PENDING_LIMIT_BYTES = 32 << 20

# 16-byte reads pair up runs of four lanes. The upper 32 lanes repeat the lower ones' pattern.
READ_128_RUNS_32_BANKS = ((0, 20), (4, 16), (8, 28), (12, 24))
READ_128_RUNS_64_BANKS = ((0, 12, 20, 24), (4, 8, 16, 28))


@cache
def phasing(family: str, wave_size: int, size: int, is_read: bool) -> tuple[int, Array]:
    """The number of banks, and the lanes of each phase."""
    banks = 64 if family == "cdna4" and is_read and size in (8, 16) else 32
    if family.startswith("cdna") and is_read and size > 8:
        runs = np.array(READ_128_RUNS_64_BANKS if banks == 64 else READ_128_RUNS_32_BANKS)
        lower_half = (runs[:, :, None] + np.arange(4)).reshape(len(runs), -1)
        return banks, np.concatenate([lower_half, lower_half + 32])
    dwords = 4 if size > 8 else max(size // 4, 1)
    return banks, np.arange(wave_size).reshape(-1, banks // dwords)


def extra_cycles(family: str, addresses: Array, size: int, is_read: bool) -> int:
    """`addresses` has a row for each wave, with INACTIVE for the lanes that sit out."""
    banks, phases = phasing(family, addresses.shape[1], size, is_read)
    starts = addresses[:, phases].reshape(-1, phases.shape[1], 1)
    dwords = np.where(starts == INACTIVE, INACTIVE, starts // 4 + np.arange(max(size // 4, 1)))
    dwords = np.sort(dwords.reshape(len(starts), -1), axis=1)
    distinct = np.diff(dwords, axis=1, prepend=INACTIVE) != 0
    phase_and_bank = np.arange(len(starts))[:, None] * banks + dwords % banks
    requests = np.bincount(phase_and_bank[distinct], minlength=len(starts) * banks)
    cycles = requests.reshape(-1, banks).max(axis=1)
    return int(np.maximum(cycles - 1, 0).sum())


class BankCounter:
    """Keeps the addresses and counts late, because most launches are never asked."""

    def __init__(self, family: str) -> None:
        self._family = family
        self._totals: Counter[int] = Counter()
        self._pending: dict[tuple[int, int, bool], list[Array]] = {}
        self._pending_bytes = 0

    def record(self, program_address: int, addresses: Array, size: int, is_read: bool) -> None:
        self._pending.setdefault((program_address, size, is_read), []).append(addresses)
        self._pending_bytes += addresses.nbytes
        if self._pending_bytes > PENDING_LIMIT_BYTES:
            self._count_pending()

    def totals(self) -> dict[int, int]:
        self._count_pending()
        return dict(self._totals)

    def _count_pending(self) -> None:
        for (program_address, size, is_read), accesses in self._pending.items():
            # Blocks and loop iterations mostly repeat one another's addresses.
            rows = Counter(row.tobytes() for access in accesses for row in access)
            by_repeats: dict[int, list[Array]] = {}
            for row, repeats in rows.items():
                by_repeats.setdefault(repeats, []).append(np.frombuffer(row, np.int32))
            for repeats, distinct in by_repeats.items():
                cycles = extra_cycles(self._family, np.stack(distinct), size, is_read)
                self._totals[program_address] += repeats * cycles
        self._pending.clear()
        self._pending_bytes = 0
