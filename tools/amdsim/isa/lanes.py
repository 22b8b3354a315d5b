"""Instructions that move values between lanes, other than by DPP."""

from collections.abc import Callable

import numpy as np

from amdsim.faults import UnknownInstruction
from amdsim.isa.operands import reader, registers, writer
from amdsim.isa.syntax import Decoded, Statement, Step, bits_of
from amdsim.memory import Array
from amdsim.scoreboard import LDS
from amdsim.waves import Waves

LANE = np.arange(64, dtype=np.uint32)


def _from_lanes(waves: Waves, values: Array, sources: Array) -> Array:
    rows = np.arange(waves.count)[:, None]
    selected: Array = waves.spread(values)[rows, sources % waves.width]
    return selected


def _read_first_lane(statement: Statement) -> Step:
    result, source = statement.operands
    read, write = reader(source, "u32"), writer(result, "u32")

    def step(waves: Waves) -> None:
        write(waves, _from_lanes(waves, read(waves), waves.lanes.argmax(axis=1)[:, None]))

    return step


def _read_lane(statement: Statement) -> Step:
    result, source, lane = statement.operands
    read, read_lane, write = reader(source, "u32"), reader(lane, "u32"), writer(result, "u32")
    return lambda waves: write(waves, _from_lanes(waves, read(waves), read_lane(waves)))


def _write_lane(statement: Statement) -> Step:
    result, source, lane = statement.operands
    read, read_lane = reader(source, "u32"), reader(lane, "u32")

    def step(waves: Waves) -> None:
        chosen = LANE[: waves.width] == read_lane(waves) % waves.width
        np.copyto(registers(waves, result)[0], read(waves), where=chosen & waves.wave_mask)

    return step


def _count_lower_lanes(statement: Statement) -> Step:
    result, mask, addend = statement.operands
    read_mask, read_addend = reader(mask, "u32"), reader(addend, "u32")
    write = writer(result, "u32")
    shift = 32 if "_hi_" in statement.opcode else 0
    lower = np.array([(1 << lane) - 1 >> shift & 0xFFFFFFFF for lane in range(64)], np.uint32)

    def step(waves: Waves) -> None:
        counts = np.bitwise_count(read_mask(waves) & lower[: waves.width])
        write(waves, counts + read_addend(waves))

    return step


def _permute_in_rows(statement: Statement) -> Step:
    result, *sources = statement.operands
    read, read_low, read_high = (reader(source, "u32") for source in sources)
    read_old, write = reader(result, "u32"), writer(result, "u32")
    fetches_inactive, missing_reads_zero = statement.numbers("op_sel")[:2]
    other_row = 16 if "permlanex" in statement.opcode else 0

    def step(waves: Waves) -> None:
        lane = LANE[: waves.width]
        selectors = np.where(lane % 16 < 8, read_low(waves), read_high(waves))
        lanes = (lane & 48 ^ other_row) + (selectors >> lane % 8 * 4 & 15)
        values = _from_lanes(waves, read(waves), lanes)
        if not fetches_inactive:
            fallback = 0 if missing_reads_zero else read_old(waves)
            values = np.where(_from_lanes(waves, waves.lanes, lanes), values, fallback)
        write(waves, values)

    return step


def _swap_rows(statement: Statement) -> Step:
    """The odd groups of lanes of the first register change places with the second's even ones."""
    group = 32 if "32_swap" in statement.opcode else 16
    read_first, read_second = (reader(operand, "u32") for operand in statement.operands)
    write_first, write_second = (writer(operand, "u32") for operand in statement.operands)
    is_odd, partners = LANE & group != 0, LANE ^ group

    def step(waves: Waves) -> None:
        first, second = read_first(waves), read_second(waves)
        new_second = np.where(is_odd, second, first[:, partners])
        write_first(waves, np.where(is_odd, second[:, partners], first))
        write_second(waves, new_second)

    return step


def _swizzled_lanes(pattern: str) -> Array:
    mode, *values = pattern.removeprefix("swizzle(").removesuffix(")").split(",")
    match mode:
        case "QUAD_PERM":
            return LANE // 4 * 4 + np.array(values, np.uint32)[LANE % 4]
        case "SWAP":
            return LANE ^ int(values[0])
        case "REVERSE":
            return LANE ^ int(values[0]) - 1
        case "BROADCAST":
            return LANE - LANE % int(values[0]) + int(values[1])
        case "BITMASK_PERM":
            lanes = LANE & 32
            for bit, rule in enumerate(reversed(values[0].strip('"'))):
                choices = {"0": LANE & 0, "1": LANE | 31, "p": LANE, "i": ~LANE}
                lanes = lanes | choices[rule] & 1 << bit
            return lanes
    raise UnknownInstruction(f"unknown swizzle {pattern}")


def _through_lds(statement: Statement) -> Decoded:
    """These use the LDS crossbar and its counter, but none of its memory."""
    result, *sources = statement.operands
    read_address, read = reader(sources[0], "u32"), reader(sources[-1], "u32")
    write, result_bits = writer(result, "u32"), result.bits
    swizzled, offset = None, 0
    if statement.opcode == "ds_swizzle_b32":
        swizzled = _swizzled_lanes(statement.modifier("offset") or "BROADCAST,32,0")
    else:
        offset = statement.number("offset")
    pushes = statement.opcode == "ds_permute_b32"

    def step(waves: Waves) -> None:
        lanes = (read_address(waves) + offset) // 4 if swizzled is None else swizzled[: waves.width]
        if pushes:
            values = np.zeros(waves.shape, np.uint32)
            rows, targets = waves.wave_numbers[waves.lanes], lanes[waves.lanes] % waves.width
            values[rows, targets] = read(waves)[waves.lanes]
        else:
            values = _from_lanes(waves, read(waves) * waves.lanes, lanes)
        write(waves, values)
        waves.issue(LDS, result_bits)

    return bits_of(sources), step


BUILDERS: dict[str, Callable[[Statement], Step]] = {
    "v_readfirstlane_b32": _read_first_lane,
    "v_readlane_b32": _read_lane,
    "v_writelane_b32": _write_lane,
    "v_mbcnt_lo_u32_b32": _count_lower_lanes,
    "v_mbcnt_hi_u32_b32": _count_lower_lanes,
    "v_permlane16_b32": _permute_in_rows,
    "v_permlanex16_b32": _permute_in_rows,
    "v_permlane16_swap_b32": _swap_rows,
    "v_permlane32_swap_b32": _swap_rows,
}


def decode(statement: Statement) -> Decoded | None:
    if statement.opcode in ("ds_bpermute_b32", "ds_permute_b32", "ds_swizzle_b32"):
        return _through_lds(statement)
    if statement.opcode in BUILDERS:
        return bits_of(statement.operands), BUILDERS[statement.opcode](statement)
    return None
