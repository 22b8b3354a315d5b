"""Loads, stores and atomics, for every address space."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from amdsim.faults import Fault, IllegalAddress
from amdsim.isa import addressing, numerics, transfers
from amdsim.isa.addressing import Locator, Request
from amdsim.isa.operands import TYPES, reader
from amdsim.isa.syntax import Decoded, Operand, Statement, bits_of, parse_operand
from amdsim.isa.transfers import Format
from amdsim.memory import BACKING_MULTIPLE, Array, read_rows
from amdsim.races import ATOMIC, COMPARE_AND_SWAP, READ, WRITE
from amdsim.scoreboard import LDS, SCALAR, VECTOR, Ticket
from amdsim.waves import Waves

VECTOR_ACCESS = re.compile(r"(global|flat|scratch|buffer)_(load_lds|load|store|atomic)_(\w+)")
LDS_ACCESS = re.compile(r"ds_(read|load|write|store)(2|2st64|_2addr_stride64|_2addr)?_(\w+)")
LDS_TRANSPOSING = {"ds_read_b64_tr_b16": np.uint16, "ds_read_b64_tr_b8": np.uint8}
LDS_ATOMIC = re.compile(r"ds_(\w+?)(_rtn)?_([buif](?:32|64))")
GLOBAL_ATOMIC = re.compile(r"(\w+?)(?:_(x2|[buif]32|[buif]64))?")
CACHE_POLICIES = ("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "th", "scope")

ATOMICS: dict[str, Callable[..., Any]] = {
    name: function
    for names, function in (
        ("add", operator.add),
        ("sub", operator.sub),
        ("and", operator.and_),
        ("or", operator.or_),
        ("xor", operator.xor),
        ("min smin umin fmin min_num", numerics.min_number),
        ("max smax umax fmax max_num", numerics.max_number),
        ("swap wrxchg storexchg", lambda old, new: new),
        ("inc", lambda old, limit: np.where(old >= limit, 0, old + 1)),
        ("dec", lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1)),
        ("cmpswap cmpstore", lambda old, new, expected: np.where(old == expected, new, old)),
        ("cmpst", lambda old, expected, new: np.where(old == expected, new, old)),
    )
    for name in names.split()
}
# gfx9 and gfx10 leave the kind of number out of most suffixes.
ATOMIC_KINDS = {"smin": "i", "smax": "i", "fmin": "f", "fmax": "f"}

Queues = tuple[str, ...]


def _issue(waves: Waves, queues: Queues, registers: int) -> Ticket:
    """Returns the last queue's ticket, which is the one that orders an LDS access."""
    tickets = [waves.issue(queue, registers) for queue in queues]
    return tickets[-1] if tickets else Ticket(waves.instruction, 0, 0)


def _load(
    parts: list[tuple[Operand, Locator]], layout: Format, queues: Queues, sources: list[Operand]
) -> Decoded:
    loaded = sum(layout.bits_loaded(result) for result, _ in parts)

    def step(waves: Waves) -> None:
        request = Request(layout.size, READ, _issue(waves, queues, loaded))
        count = transfers.lane_count(waves)
        if count == 0:
            return
        # A result may overwrite the address, so every part is located first.
        located = [(result, locate(waves, request)) for result, locate in parts]
        for result, places in located:
            data = transfers.gather(places, count, layout.size)
            transfers.to_registers(waves, result, data, layout)

    return bits_of(sources), step


def _store(
    parts: list[tuple[Operand, Locator]], layout: Format, queues: Queues, sources: list[Operand]
) -> Decoded:
    def step(waves: Waves) -> None:
        request = Request(layout.size, WRITE, _issue(waves, queues, 0))
        if transfers.lane_count(waves) == 0:
            return
        for source, locate in parts:
            data = transfers.from_registers(waves, source, layout)
            transfers.scatter(locate(waves, request), data)

    return bits_of(sources), step


def _atomic(
    name: str,
    type_name: str,
    result: Operand | None,
    values: list[Operand],
    locate: Locator,
    queues: Queues,
) -> Callable[[Waves], None]:
    function, dtype = ATOMICS[name], TYPES[type_name.replace("b", "u")]
    kind = COMPARE_AND_SWAP if name.startswith("cmp") else ATOMIC

    def step(waves: Waves) -> None:
        ticket = _issue(waves, queues, result.bits if result else 0)
        places = locate(waves, Request(dtype.itemsize, kind, ticket))
        data = [transfers.from_registers(waves, each, Format(4 * each.count)) for each in values]
        found = transfers.update(places, dtype, function, np.concatenate(data, axis=1))
        if result is not None:
            returned = replace(result, count=dtype.itemsize // 4)
            transfers.to_registers(waves, returned, found, Format(dtype.itemsize))

    return step


def _load_to_lds(locate: Locator, layout: Format, offset: int, sources: list[Operand]) -> Decoded:
    """Lanes land side by side from M0 on. The vector counter tells when they have."""
    read_base = reader(parse_operand("m0"), "i32")
    size = max(layout.size, 4)
    stride = 16 if size == 12 else size

    def step(waves: Waves) -> None:
        ticket = waves.issue(VECTOR)
        places = locate(waves, Request(layout.size, READ, ticket))
        data = transfers.gather(places, transfers.lane_count(waves), layout.size)
        lane_offsets = offset + stride * np.arange(waves.width)
        addresses = waves.of_active_lanes(read_base(waves) + lane_offsets)
        targets = addressing.in_lds(waves, addresses, Request(size, WRITE, ticket), is_landing=True)
        transfers.scatter(targets, layout.to_dwords(data).view(np.uint8))

    return bits_of(sources), step


def _locator(statement: Statement, space: str, address: list[Operand]) -> Locator:
    offset = statement.number("offset")
    if space == "buffer":
        return addressing.buffer_locator(statement, address, offset)
    if space == "flat":
        return addressing.flat_locator(address[0], offset)
    build = addressing.global_locator if space == "global" else addressing.scratch_locator
    return build(address[0], address[1], offset)


def _vector_queues(statement: Statement, space: str, returns: bool) -> Queues:
    # From gfx10 on, what returns no data has a counter of its own, which guards no register.
    counted = (VECTOR,) if returns or statement.architecture.generation == 9 else ()
    return (*counted, LDS) if space == "flat" else counted


def _vector_access(statement: Statement, space: str, action: str, suffix: str) -> Decoded | None:
    if action == "atomic":
        return _vector_atomic(statement, space, suffix)
    layout, operands = Format.parse(suffix), statement.operands
    if layout is None:
        return None
    if action == "load_lds" or statement.flag("lds"):
        address = operands[-3:] if space == "buffer" else operands
        locate = _locator(statement, space, address)
        return _load_to_lds(locate, layout, statement.number("offset"), address)
    address = list(operands)
    data = address.pop(0 if action == "load" or space == "buffer" else 1)
    parts = [(data, _locator(statement, space, address))]
    queues = _vector_queues(statement, space, returns=action == "load")
    if action == "load":
        return _load(parts, layout, queues, address)
    return _store(parts, layout, queues, operands)


def _vector_atomic(statement: Statement, space: str, suffix: str) -> Decoded | None:
    match = GLOBAL_ATOMIC.fullmatch(suffix)
    if match is None or match[1] not in ATOMICS:
        return None
    name, type_name = match.groups()
    if type_name in (None, "x2"):
        type_name = ATOMIC_KINDS.get(name, "u") + ("64" if type_name else "32")
    modifiers = statement.modifiers
    returns = "glc" in modifiers or "sc0" in modifiers or "RETURN" in modifiers.get("th", "")
    address = statement.operands
    result = address.pop(0) if returns and space != "buffer" else None
    value = address.pop(0 if space == "buffer" else 1)
    if returns and space == "buffer":
        result = value
    locate, queues = _locator(statement, space, address), _vector_queues(statement, space, returns)
    return bits_of([*address, value]), _atomic(name, type_name, result, [value], locate, queues)


def _lds_access(statement: Statement, action: str, pairing: str, suffix: str) -> Decoded | None:
    layout, operands = Format.parse(suffix), statement.operands
    if layout is None:
        return None
    if pairing:
        unit = layout.size * (64 if pairing.endswith("64") else 1)
        offsets = [unit * statement.number("offset0"), unit * statement.number("offset1")]
    else:
        offsets = [statement.number("offset")]
    is_load = action in ("read", "load")
    base = operands[1 if is_load else 0]
    locators = [addressing.lds_locator(base, offset) for offset in offsets]
    if not is_load:
        return _store(list(zip(operands[1:], locators, strict=True)), layout, (LDS,), operands)
    count = operands[0].count // len(offsets)
    results = [
        replace(operands[0].dword(part * count), count=count) for part in range(len(offsets))
    ]
    return _load(list(zip(results, locators, strict=True)), layout, (LDS,), [base])


def _transposing_read(statement: Statement, element: Any) -> Decoded:
    """The bytes that 16 lanes address are lines of 16 elements, and lane i gets column i."""
    result, base = statement.operands
    locate, layout = addressing.lds_locator(base, statement.number("offset")), Format(8)

    def step(waves: Waves) -> None:
        if (waves.lanes != waves.wave_mask).any():
            raise Fault("a transposing read needs every lane of its wave")
        places = locate(waves, Request(layout.size, READ, waves.issue(LDS, result.bits)))
        data = transfers.gather(places, transfers.lane_count(waves), layout.size)
        columns = data.view(element).reshape(len(data) // 16, -1, 16).transpose(0, 2, 1)
        by_lane = np.ascontiguousarray(columns).view(np.uint8).reshape(data.shape)
        transfers.to_registers(waves, result, by_lane, layout)

    return base.bits, step


def _lds_atomic(statement: Statement, name: str, returns: str, type_name: str) -> Decoded | None:
    if name not in ATOMICS:
        return None
    sources = statement.operands
    result = sources.pop(0) if returns else None
    locate = addressing.lds_locator(sources[0], statement.number("offset"))
    return bits_of(sources), _atomic(name, type_name, result, sources[1:], locate, (LDS,))


def _scalar_load(statement: Statement, layout: Format) -> Decoded:
    result, base, extra = statement.operands
    read_base = reader(base, "i64")
    read_extra = reader(extra, "u32" if extra.file == "s" else "i32")
    offset, size = statement.number("offset"), layout.size
    alignment = min(size, 4)

    def step(waves: Waves) -> None:
        addresses = (read_base(waves) + read_extra(waves) + offset)[:, 0] & -alignment
        mask = waves.wave_mask
        chosen = np.arange(waves.count) if mask is True else np.flatnonzero(mask)
        while len(chosen):
            rows, data = _read_scalars(waves, addresses, chosen, size)
            columns = slice(result.index, result.index + result.count)
            waves.scalars[chosen[rows], columns] = layout.to_dwords(data)
            chosen = chosen[~rows]
        waves.issue(SCALAR, result.bits)

    return bits_of([base, extra]), step


def _read_scalars(waves: Waves, addresses: Array, chosen: Array, size: int) -> tuple[Array, Array]:
    """Reads for those chosen waves that address the same allocation as the first of them."""
    memory, first = waves.dispatch.memory, int(addresses[chosen[0]])
    if allocation := memory.near(first):
        # The compiler widens an aligned scalar load, so one may end in the padding of its line.
        offsets = addresses[chosen] - allocation.address
        is_aligned = offsets % min(size, BACKING_MULTIPLE) == 0
        last_needed = np.where(is_aligned, offsets, offsets + size - 1)
        fits = offsets + size <= len(allocation.data)
        rows = (offsets >= 0) & (last_needed < allocation.size) & fits
        if rows[0]:
            return rows, read_rows(allocation.data, offsets[rows], size)
    raise IllegalAddress(f"{waves.name_wave(int(chosen[0]))}: {memory.describe(first, size)}")


def decode(statement: Statement) -> Decoded | None:
    opcode = statement.opcode
    statement.unread.difference_update(CACHE_POLICIES)
    if match := VECTOR_ACCESS.fullmatch(opcode):
        return _vector_access(statement, *match.groups())
    if opcode in LDS_TRANSPOSING:
        return _transposing_read(statement, LDS_TRANSPOSING[opcode])
    if match := LDS_ACCESS.fullmatch(opcode):
        return _lds_access(statement, *match.groups())
    if match := LDS_ATOMIC.fullmatch(opcode):
        return _lds_atomic(statement, *match.groups())
    if opcode.startswith("s_load_") and (layout := Format.parse(opcode.removeprefix("s_load_"))):
        return _scalar_load(statement, layout)
    return None
