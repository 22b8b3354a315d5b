"""Branches, waits, barriers, and the hints that mean nothing without timing."""

import re

import numpy as np

from amdsim.faults import Fault
from amdsim.isa.operands import reader, writer
from amdsim.isa.syntax import Decoded, Jumps, Statement, Step, bits_of, parse_operand
from amdsim.scoreboard import LDS, SCALAR, VECTOR
from amdsim.waves import Waves, first_wave, wave_set_of

END = "s_endpgm"
BARRIERS = ("s_barrier", "s_barrier_wait")
RUN_ENDING = re.compile(
    r"s_(endpgm|trap|barrier|barrier_wait|branch|cbranch_\w+|setpc_b64|swappc_b64)\b"
)
WITHOUT_EFFECT = re.compile(
    r"s_(nop|sleep|setprio|clause|delay_alu|code_end|inst_prefetch|set_inst_prefetch_distance"
    r"|waitcnt_(depctr|vscnt|expcnt)|wait_(alu|storecnt|samplecnt|bvhcnt|expcnt)"
    r"|barrier_signal|denorm_mode|dcache_inv|dcache_wb|singleuse_vdst)\b"
    r"|s_sendmsg sendmsg\(MSG_DEALLOC_VGPRS\)|s_setreg_b32 hwreg\(HW_REG_FLAT_SCR|v_nop"
)
CACHE_CONTROL = re.compile(
    r"buffer_(wbl2|inv|invl2|wbinvl1|wbinvl1_vol|gl[01]_inv)|global_(inv|wb)"
)
COUNTER_QUEUES = {
    "vmcnt": [VECTOR],
    "lgkmcnt": [LDS, SCALAR],
    "loadcnt": [VECTOR],
    "dscnt": [LDS],
    "kmcnt": [SCALAR],
    "expcnt": [],
    "storecnt": [],
}
# The register that a branch tests, and whether it jumps on zero.
CONDITIONS = {
    "s_cbranch_scc0": ("src_scc", True),
    "s_cbranch_scc1": ("src_scc", False),
    "s_cbranch_vccz": ("vcc", True),
    "s_cbranch_vccnz": ("vcc", False),
    "s_cbranch_execz": ("exec", True),
    "s_cbranch_execnz": ("exec", False),
}


def ends_run(text: str) -> bool:
    return RUN_ENDING.match(text) is not None


def _nothing(waves: Waves) -> None:
    return None


def _trap(waves: Waves) -> None:
    raise Fault(f"{waves.name_wave(first_wave(waves.active))} trapped")


def _control_cache(waves: Waves) -> None:
    """There are no caches, but the instruction takes its place in the counter's queue."""
    waves.issue(VECTOR)


def _jump(waves: Waves, jumpers: int) -> Jumps:
    target = waves.instruction.branch_target
    assert target is not None
    return [(target, jumpers & waves.active)]


def _branch(statement: Statement) -> Step:
    register, on_zero = CONDITIONS[statement.opcode]
    is_pair = register != "src_scc" and statement.architecture.wave_size == 64
    read = reader(parse_operand(register), "u64" if is_pair else "u32")

    def step(waves: Waves) -> Jumps:
        zero = wave_set_of(read(waves) == 0)
        return _jump(waves, zero if on_zero else ~zero)

    return step


def _program_counter(statement: Statement) -> Step:
    operands = statement.operands
    write = writer(operands[0], "u64") if statement.opcode != "s_setpc_b64" else None
    read = reader(operands[-1], "u64") if statement.opcode != "s_getpc_b64" else None

    def step(waves: Waves) -> Jumps:
        base, jumps = waves.dispatch.code_address, []
        if read is not None:
            targets = read(waves)
            for target in np.unique(targets[waves.wave_mask]):
                jumps.append((int(target) - base, wave_set_of(targets == target) & waves.active))
        if write is not None:
            write(waves, np.array(base + waves.instruction.next_address, np.uint64))
        return jumps

    return step


def _wait_counts(statement: Statement) -> dict[str, int] | None:
    if statement.opcode == "s_waitcnt":
        return {name: int(count) for name, count in re.findall(r"(\w+)\((\d+)\)", statement.text)}
    names = statement.opcode.removeprefix("s_wait_").removeprefix("s_waitcnt_").split("_")
    if not all(name in COUNTER_QUEUES for name in names):
        return None
    # gfx12 packs two counts into one operand, the first in the upper byte.
    packed = int(statement.words[-1], 0)
    return {name: packed >> 8 * place & 0xFF for place, name in enumerate(reversed(names))}


def _wait(counts: dict[str, int]) -> Step:
    waits = [(queue, count) for name, count in counts.items() for queue in COUNTER_QUEUES[name]]

    def step(waves: Waves) -> None:
        for queue, count in waits:
            waves.scoreboard.wait(queue, count, waves.active)

    return step


def decode(statement: Statement) -> Decoded | None:
    opcode = statement.opcode
    if opcode == END or opcode in BARRIERS or WITHOUT_EFFECT.match(statement.text):
        statement.unread.clear()
        return 0, _nothing
    if CACHE_CONTROL.fullmatch(opcode):
        statement.unread.clear()
        counts_as_load = statement.architecture.generation == 9 or opcode == "global_inv"
        return 0, _control_cache if counts_as_load else _nothing
    if opcode == "s_trap":
        return 0, _trap
    if opcode == "s_branch":
        return 0, lambda waves: _jump(waves, waves.active)
    if opcode in CONDITIONS:
        return 0, _branch(statement)
    if opcode in ("s_getpc_b64", "s_setpc_b64", "s_swappc_b64"):
        return bits_of(statement.operands), _program_counter(statement)
    if opcode.startswith("s_wait") and (counts := _wait_counts(statement)) is not None:
        return 0, _wait(counts)
    return None
