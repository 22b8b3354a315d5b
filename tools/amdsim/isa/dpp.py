"""Data-parallel primitives: the first source of an instruction comes from another lane."""

import numpy as np

from amdsim.faults import UnknownInstruction
from amdsim.isa.operands import Reader, registers
from amdsim.isa.syntax import Statement, Step
from amdsim.memory import Array
from amdsim.waves import Waves

NO_LANE = -1
LANE = np.arange(64)
IN_ROW = LANE % 16
ROW_START = LANE - IN_ROW


def is_used(statement: Statement) -> bool:
    return "row_mask" in statement.modifiers or "dpp8" in statement.modifiers


def _source_lanes(statement: Statement) -> Array:
    for name, group in (("quad_perm", 4), ("dpp8", 8)):
        if name in statement.modifiers:
            sources: Array = LANE - LANE % group + np.take(statement.numbers(name), LANE % group)
            return sources
    for name, text in statement.modifiers.items():
        lanes = _shifted_lanes(name, int(text, 0) if text.isalnum() else 0)
        if lanes is not None:
            statement.modifier(name)
            return lanes
    raise UnknownInstruction("unknown DPP control")


def _shifted_lanes(control: str, amount: int) -> Array | None:
    match control:
        case "row_shl":
            return np.where(IN_ROW + amount < 16, LANE + amount, NO_LANE)
        case "row_shr":
            return np.where(amount <= IN_ROW, LANE - amount, NO_LANE)
        case "row_ror":
            return ROW_START + (IN_ROW - amount) % 16
        case "row_mirror":
            return LANE ^ 15
        case "row_half_mirror":
            return LANE ^ 7
        case "row_xmask":
            return LANE ^ amount
        case "row_share" | "row_newbcast":
            return ROW_START + amount
        case "row_bcast" if amount == 15:
            return ROW_START - 1
        case "row_bcast":
            return np.where(LANE >= 32, 31, NO_LANE)
        case "wave_shl":
            return np.where(LANE < 63, LANE + 1, NO_LANE)
        case "wave_shr":
            return LANE - 1
        case "wave_rol":
            return (LANE + 1) % 64
        case "wave_ror":
            return (LANE - 1) % 64
    return None


def _valid(waves: Waves, sources: Array, fetches_inactive: bool) -> Array:
    sources = sources[: waves.width]
    exists: Array = sources != NO_LANE
    return exists if fetches_inactive else exists & waves.lanes[:, sources]


def permuted(statement: Statement, read: Reader) -> Reader:
    sources, fetches_inactive = _source_lanes(statement), statement.flag("fi")

    def read_permuted(waves: Waves) -> Array:
        values = read(waves)[:, sources[: waves.width]]
        return np.where(_valid(waves, sources, fetches_inactive), values, 0)

    return read_permuted


def restrict(statement: Statement, step: Step) -> Step:
    """Keeps the old result in masked rows and banks, and in lanes that had nothing to read."""
    sources, fetches_inactive = _source_lanes(statement), statement.flag("fi")
    rows = statement.number("row_mask", 15) >> LANE // 16
    banks = statement.number("bank_mask", 15) >> IN_ROW // 4
    enabled = rows & banks & 1 == 1
    missing_reads_zero = statement.flag("bound_ctrl") or "dpp8" in statement.modifiers
    result = statement.operands[0]
    if result.file != "v":
        raise UnknownInstruction("DPP with a scalar result")

    def restricted(waves: Waves) -> None:
        written = enabled[: waves.width]
        if not missing_reads_zero:
            written = written & _valid(waves, sources, fetches_inactive)
        old = registers(waves, result).copy()
        step(waves)
        np.copyto(registers(waves, result), old, where=~written)

    return restricted
