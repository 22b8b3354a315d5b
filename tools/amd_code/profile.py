"""Runs a case's miniature on the simulator, and describes the loop in which it spends its time."""

import re
from collections import Counter
from dataclasses import dataclass

import amdsim

from amd_code.cases import Case
from ckjit.core.plan import Launch
from ckjit.jit.signature import argument_layout
from ckjit.launch.loaded import filled
from ckjit.targets import Target

# The first pattern that matches an opcode names its kind.
_KINDS = {
    "matrix": re.compile(r"v_(mfma|wmma)"),
    "valu": re.compile(r"v_"),
    "load16": re.compile(r"(global|flat|buffer)_load_(dwordx4|b128)"),
    "load-narrow": re.compile(r"(global|flat|buffer)_load"),
    "lds16": re.compile(r"ds_(read|write|load|store)_b128"),
    "lds-narrow": re.compile(r"ds_"),
    "barrier": re.compile(r"s_barrier(_wait)?$"),
    "wait": re.compile(r"s_wait"),
    "other": re.compile(""),
}


@dataclass(frozen=True)
class MainLoop:
    mix: dict[str, float]
    """Instructions of each kind that a wave runs in one turn."""
    conflicts: float
    """Cycles that a wave loses to LDS bank conflicts in one turn."""


def kind_of(instruction: amdsim.Instruction) -> str:
    return next(kind for kind, pattern in _KINDS.items() if pattern.match(instruction.opcode))


def profile(case: Case, target: Target) -> list[MainLoop]:
    """Of each launch that reads the call's first input, planned for a chip of one compute unit."""
    call = case.miniature
    plan = case.instance.plan(call.problem, target._replace(compute_units=1), 1)
    memory = amdsim.Memory()
    sizes = {name: layout.byte_range()[1] for name, layout in call.layouts.items()}
    sizes |= {slot.name: size for slot, size in plan.workspace.items()}
    slots = call.request.scalars | {
        name: memory.allocate(size).address for name, size in sizes.items()
    }
    if "ends" in call.layouts:  # Its one group has every row.
        slots["ends"] = memory.upload(call.problem.m.to_bytes(4, "little")).address
    for indices in sizes.keys() & {"experts", "block_table"}:
        slots[indices] = memory.upload(bytes(sizes[indices])).address
    loops = []
    for launch in plan.launches:
        if reads_input(launch):
            # These cannot be deep without being wide.
            part = launch._replace(grid=(1, 1, 1)) if slots.keys() & {"experts", "q"} else launch
            loops.append(_main_loop(_run(part, target, memory, slots)))
        elif re.search("_(spans|sort)_", launch.kernel.id):
            _run(launch, target, memory, slots)
    return loops


def reads_input(launch: Launch) -> bool:
    """The others merge a few partial results, copy an operand, or list groups."""
    is_helper = re.match(
        r"gemm_(splitsum|repack|dequantize)_|moe_(sort|sum)_|\w+_(total|sums[12]|spans|merge|deltas)_",
        launch.kernel.id,
    )
    return launch.kernel.parameters.get("STAGE") != "kSecond" and not is_helper


def _main_loop(run: amdsim.Launch) -> MainLoop:
    instructions = [each for each in run.kernel.instructions if each.address in run.executed]
    loads = [each for each in instructions if kind_of(each).startswith("load")]
    weights = {"load16": 4, "load-narrow": 1}
    hottest = max(
        loads, key=lambda each: run.executed[each.address] * weights[kind_of(each)]
    ).address
    loops = [
        range(each.branch_target, each.next_address)
        for each in instructions
        if each.branch_target is not None and each.branch_target <= hottest < each.address
    ]
    # With one turn of work for each thread, the whole kernel is the loop.
    loop = min(loops, key=len, default=range(instructions[-1].next_address))

    turns = run.executed[hottest]
    totals: Counter[str] = Counter()
    for each in instructions:
        totals[kind_of(each)] += run.executed[each.address] * (each.address in loop)
    conflicts = sum(cycles for address, cycles in run.bank_conflicts.items() if address in loop)
    return MainLoop({kind: totals[kind] / turns for kind in _KINDS}, conflicts / turns)


def _run(
    launch: Launch, target: Target, memory: amdsim.Memory, slots: dict[str, float]
) -> amdsim.Launch:
    entry = launch.kernel.compile(target.name)
    values = filled(launch.arguments, None, slots)
    packed = argument_layout(entry.arguments).packing.pack(*values)
    module = amdsim.Module(amdsim.CodeObject(entry.code), memory)
    return module.launch(entry.symbol, launch.grid, (launch.threads, 1, 1), packed)
