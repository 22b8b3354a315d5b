"""Finds the bytes that each active lane addresses, and checks them against their bounds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from amdsim.banks import INACTIVE
from amdsim.faults import IllegalAddress, MissingWait, UnknownInstruction
from amdsim.isa.operands import reader
from amdsim.isa.syntax import CONSTANT, Operand, Statement
from amdsim.memory import SLOT_BITS, Array
from amdsim.races import READ, Access
from amdsim.scoreboard import Ticket
from amdsim.waves import PRIVATE_APERTURE, SHARED_APERTURE, Waves

ADD_THREAD_ID = 1 << 23  # in the last dword of a buffer descriptor; only scratch sets it
EVERY_LANE = slice(None)

# Positions among the active lanes.
Lanes = Array | slice


class Request(NamedTuple):
    size: int
    kind: str
    ticket: Ticket


class Place(NamedTuple):
    """Bytes `start` to `start + size` of some lanes' data lie at `offsets` of `memory`."""

    memory: Array
    offsets: Array
    lanes: Lanes
    size: int
    start: int = 0


Locator = Callable[[Waves, Request], list[Place]]


def _fault(waves: Waves, lanes: Lanes, position: int, problem: str) -> IllegalAddress:
    among_active = position if isinstance(lanes, slice) else int(lanes[position])
    return IllegalAddress(f"{waves.name_active_lane(among_active)}: {problem}")


def in_global(waves: Waves, addresses: Array, size: int, lanes: Lanes = EVERY_LANE) -> list[Place]:
    if not len(addresses):
        return []
    memory = waves.dispatch.memory
    lowest, highest = int(addresses.min()), int(addresses.max())
    allocation = memory.near(lowest)
    if allocation and allocation.address <= lowest and highest + size <= allocation.end:
        return [Place(allocation.data, addresses - allocation.address, lanes, size)]
    if lowest >> SLOT_BITS == highest >> SLOT_BITS:
        bad = next(i for i, each in enumerate(addresses) if memory.view(int(each), size) is None)
        raise _fault(waves, lanes, bad, memory.describe(int(addresses[bad]), size))
    positions = np.arange(len(addresses)) if isinstance(lanes, slice) else lanes
    places = []
    for slot in np.unique(addresses >> SLOT_BITS):
        chosen = addresses >> SLOT_BITS == slot
        places += in_global(waves, addresses[chosen], size, positions[chosen])
    return places


def _checked_span(
    waves: Waves, addresses: Array, size: int, lanes: Lanes, space: str, limit: int
) -> range:
    span = range(int(addresses.min()), int(addresses.max()) + size)
    if span.start < 0 or span.stop > limit:
        bad = int(np.argmax((addresses < 0) | (addresses > limit - size)))
        problem = f"{size} bytes at {space} address {addresses[bad]:#x}, of {limit} bytes in all"
        raise _fault(waves, lanes, bad, problem)
    return span


def in_lds(
    waves: Waves,
    addresses: Array,
    request: Request,
    lanes: Lanes = EVERY_LANE,
    is_landing: bool = False,
) -> list[Place]:
    """`is_landing` is for a load from global memory straight to LDS."""
    if not len(addresses):
        return []
    span = _checked_span(waves, addresses, request.size, lanes, "LDS", waves.dispatch.lds_bytes)
    offsets = addresses + waves.of_active_lanes(waves.lds_bases)[lanes]
    owners = waves.of_active_lanes(waves.wave_numbers)[lanes]
    access = Access(request.kind, request.ticket, request.size, span, offsets, owners)
    if is_landing:
        waves.races.landing.append(access)
    elif load := waves.races.load_in_flight_under(access):
        raise MissingWait(f"it touches LDS before the wait for {load.ticket.instruction}")
    if waves.per_block > 1:
        waves.races.log.append(access)
    return [Place(waves.lds, offsets, lanes, request.size)]


def in_scratch(waves: Waves, addresses: Array, size: int, lanes: Lanes = EVERY_LANE) -> list[Place]:
    if not len(addresses):
        return []
    _checked_span(waves, addresses, size, lanes, "scratch", waves.scratch_bytes)
    threads = np.flatnonzero(waves.lanes)[lanes]
    return [Place(waves.scratch, addresses + threads * waves.scratch_bytes, lanes, size)]


def lds_locator(base: Operand, offset: int) -> Locator:
    read = reader(base, "i32")

    def locate(waves: Waves, request: Request) -> list[Place]:
        addresses = read(waves) + offset
        places = in_lds(waves, waves.of_active_lanes(addresses), request)
        if waves.lane_mask is not True:
            addresses = np.where(waves.lanes, addresses, INACTIVE)
        is_read = request.kind == READ
        waves.dispatch.banks.record(waves.instruction.address, addresses, request.size, is_read)
        return places

    return locate


def global_locator(vector: Operand, scalar: Operand, offset: int) -> Locator:
    read_vector = reader(vector, "i64" if scalar.file == CONSTANT else "u32")
    read_scalar = reader(scalar, "i64")

    def locate(waves: Waves, request: Request) -> list[Place]:
        addresses = read_vector(waves) + (read_scalar(waves) + offset)
        return in_global(waves, waves.of_active_lanes(addresses), request.size)

    return locate


def scratch_locator(vector: Operand, scalar: Operand, offset: int) -> Locator:
    read_vector, read_scalar = reader(vector, "i32"), reader(scalar, "i32")

    def locate(waves: Waves, request: Request) -> list[Place]:
        addresses = read_vector(waves) + read_scalar(waves) + offset
        return in_scratch(waves, waves.of_active_lanes(addresses), request.size)

    return locate


def flat_locator(vector: Operand, offset: int) -> Locator:
    read = reader(vector, "i64")

    def locate(waves: Waves, request: Request) -> list[Place]:
        addresses = waves.of_active_lanes(read(waves) + offset)
        apertures, within = addresses >> 32, addresses & 0xFFFFFFFF
        shared = np.flatnonzero(apertures == SHARED_APERTURE)
        private = np.flatnonzero(apertures == PRIVATE_APERTURE)
        rest = np.flatnonzero((apertures != SHARED_APERTURE) & (apertures != PRIVATE_APERTURE))
        return [
            *in_lds(waves, within[shared], request, shared),
            *in_scratch(waves, within[private], request.size, private),
            *in_global(waves, addresses[rest], request.size, rest),
        ]

    return locate


def buffer_locator(statement: Statement, operands: list[Operand], offset: int) -> Locator:
    """A raw buffer. Beyond its size, each dword reads as zero and is not written."""
    vector, descriptor, scalar = operands
    statement.flag("offen")
    read_vector, read_scalar = reader(vector, "u32"), reader(scalar, "u32")
    read_base = reader(descriptor, "i64")
    read_size, read_flags = reader(descriptor.dword(2), "u32"), reader(descriptor.dword(3), "u32")

    def locate(waves: Waves, request: Request) -> list[Place]:
        active, size = waves.of_active_lanes, request.size
        within = active(read_vector(waves) + np.uint32(offset)).astype(np.int64)
        bases = active(read_base(waves) + read_scalar(waves))
        if active(read_flags(waves) & ADD_THREAD_ID).any():
            # Lanes are interleaved, so a wave's offset counts the bytes of all of them.
            return in_scratch(waves, (bases // waves.width + within).astype(np.int32), size)
        if (bases >> 48).any():
            raise UnknownInstruction("a buffer with a stride or swizzle")
        room = active(read_size(waves)) - within
        if (room >= size).all():
            return in_global(waves, bases + within, size)
        places, piece = [], min(size, 4)
        for start in range(0, size, piece):
            lanes = np.flatnonzero(room >= start + piece)
            found = in_global(waves, (bases + within)[lanes] + start, piece, lanes)
            places += [place._replace(start=start) for place in found]
        return places

    return locate
