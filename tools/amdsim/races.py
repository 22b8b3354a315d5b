"""Finds LDS races, whatever order the waves happened to run in.

Accesses are logged until their block passes a barrier or ends, and then compared. One that its
wave has not yet waited for stays in the log, since the barrier did not order it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from amdsim.memory import Array, read_rows, windows
from amdsim.scoreboard import Ticket

READ, WRITE, ATOMIC, COMPARE_AND_SWAP = "read", "write", "atomic update", "compare-and-swap"
NOBODY = 0
SEVERAL = 255


@dataclass(frozen=True, slots=True)
class Access:
    kind: str
    ticket: Ticket
    size: int
    span: range  # covers the LDS addresses touched
    offsets: Array  # for each active lane, into the LDS of all blocks laid end to end
    waves: Array  # for each active lane

    @property
    def bytes(self) -> Array:
        return (self.offsets[:, None] + np.arange(self.size)).ravel()


class Conflict(NamedTuple):
    access: Access
    wave: int
    offset: int
    other: Access
    other_wave: int


class RaceDetector:
    def __init__(self, total_bytes: int, wave_count: int, waves_per_block: int) -> None:
        self.log: list[Access] = []
        self.landing: list[Access] = []  # Loads straight to LDS.
        self._wave_count = wave_count
        self._owner = np.zeros(total_bytes, np.uint8)
        self._tags = (np.arange(wave_count) % waves_per_block + 1).astype(np.uint8)

    def load_in_flight_under(self, access: Access) -> Access | None:
        """Such a load is not ordered even with its own wave's accesses."""
        self.landing = [load for load in self.landing if load.ticket.waves]
        for load in self.landing:
            if load.span.start < access.span.stop and access.span.start < load.span.stop:
                in_flight = self._part(load, load.ticket.waves)
                if np.isin(access.bytes, in_flight.bytes).any():
                    return load
        return None

    def close_interval(self, still_running: int) -> Conflict | None:
        """Checks the log. `still_running` is the waves of the blocks that pass no barrier now."""
        closed = self.log
        kept = ((access, access.ticket.waves | still_running) for access in closed)
        self.log = [self._part(access, wave_set) for access, wave_set in kept if wave_set]
        reads = [access for access in closed if access.kind == READ]
        updates = [access for access in closed if access.kind in (WRITE, ATOMIC)]
        swaps = [access for access in closed if access.kind == COMPARE_AND_SWAP]
        # A compare-and-swap loop starts with a plain read, so those two do not race.
        if swaps and (conflict := self._compare(updates + swaps, [])):
            return conflict
        return self._compare(updates, reads) if updates else None

    def _compare(self, updates: list[Access], reads: list[Access]) -> Conflict | None:
        self._owner.fill(NOBODY)
        for access in sorted(updates, key=lambda update: update.kind == WRITE):
            if conflict := self._claim(access, updates):
                return conflict
        start = min(update.span.start for update in updates)
        stop = max(update.span.stop for update in updates)
        for access in reads:
            may_overlap = access.span.start < stop and start < access.span.stop
            if may_overlap and (conflict := self._check(access, updates)):
                return conflict
        return None

    def _part(self, access: Access, wave_set: int) -> Access:
        lanes = members(wave_set, self._wave_count)[access.waves]
        return replace(access, offsets=access.offsets[lanes], waves=access.waves[lanes])

    def _foreign_bytes(self, access: Access) -> Array:
        owners = read_rows(self._owner, access.offsets, access.size).ravel()
        own_tags = self._tags[access.waves].repeat(access.size)
        foreign: Array = (owners != own_tags) & (owners != NOBODY)
        return foreign

    def _mark(self, access: Access) -> None:
        tags = self._tags[access.waves].repeat(access.size)
        windows(self._owner, access.size)[access.offsets] = tags.view(f"V{access.size}")

    def _claim(self, access: Access, updates: list[Access]) -> Conflict | None:
        if access.kind != WRITE:
            shared = self._foreign_bytes(access)
            self._mark(access)
            shared |= self._foreign_bytes(access)
            self._owner[access.bytes[shared]] = SEVERAL
            return None
        if conflict := self._check(access, updates):
            return conflict
        self._mark(access)
        # Where two waves wrote in this one instruction, only one of the marks survived.
        return self._check(access, updates)

    def _check(self, access: Access, updates: list[Access]) -> Conflict | None:
        foreign = self._foreign_bytes(access)
        if not foreign.any():
            return None
        lane, byte = divmod(int(foreign.argmax()), access.size)
        wave, offset = int(access.waves[lane]), int(access.offsets[lane]) + byte
        for other in updates:
            covers = (other.offsets <= offset) & (offset < other.offsets + other.size)
            rivals = other.waves[covers & (other.waves != wave)]
            if len(rivals):
                return Conflict(access, wave, offset, other, int(rivals[0]))
        raise AssertionError("a byte is marked that no logged access wrote")


def members(wave_set: int, count: int) -> Array:
    """A bit set as `count` booleans."""
    packed = np.frombuffer(wave_set.to_bytes((count + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)
