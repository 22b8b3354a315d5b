"""What is known of one case's code, and which of the project's requirements it breaks."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import amdsim

from amd_code.cases import Case
from amd_code.profile import MainLoop, profile, reads_input
from ckjit.core.plan import Launch
from ckjit.products.kernels import StreamedKernel
from ckjit.products.problem import GemmProblem
from ckjit.products.tiled import is_bound_by_mfma
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.targets import KIB, Target

_SIMDS = 4
_BYTES_TO_FILL_A_CARD = 5 * 10**6
# Large tiles keep the matrix cores busier, and win on real cards even where they leave units idle.
_SHARE_FOR_LARGE_TILES = 0.5


class _Capacity(NamedTuple):
    """Of a compute unit; on RDNA, of a pair."""

    registers_per_lane: int
    register_granule: int
    waves_per_simd: int
    lds_bytes: int


_CAPACITIES = {
    "cdna2": _Capacity(512, 8, 8, 64 * KIB),
    "cdna3": _Capacity(512, 8, 8, 64 * KIB),
    "cdna4": _Capacity(512, 8, 8, 160 * KIB),
    "rdna2": _Capacity(1024, 16, 16, 128 * KIB),
    "rdna3": _Capacity(1536, 24, 16, 128 * KIB),
    "rdna4": _Capacity(1536, 24, 16, 128 * KIB),
}


@dataclass(frozen=True)
class Report:
    workload: str
    id: str
    vgprs: int
    sgprs: int
    lds_bytes: int
    spills: int
    """Like `scratch_bytes`, over all the kernels of the call."""
    scratch_bytes: int
    occupancy: float
    """Waves that each SIMD can hold."""
    blocks: int | None
    loop: MainLoop
    """Of the first kernel."""
    failures: list[str]


def examine(case: Case, target: Target) -> Report:
    call = case.workload or case.miniature
    launches = case.instance.plan(call.problem, target, target.compute_units).launches
    kernels = [_read(launch, target) for launch in launches]
    reading = list(filter(reads_input, launches))
    main, loops = _read(reading[0], target), profile(case, target)
    spills = sum(each.vgpr_spills + each.sgpr_spills for each in kernels)
    scratch_bytes = sum(each.scratch_bytes for each in kernels)
    blocks = min(math.prod(launch.grid) for launch in reading) if case.workload else None
    is_large = sum(layout.nbytes for layout in call.layouts.values()) >= _BYTES_TO_FILL_A_CARD

    failures = []
    if spills or scratch_bytes:
        failures.append("it spills or uses scratch")
    if case.workload and case.workload.allows_vectors and any(map(_loads_narrowly, reading, loops)):
        failures.append("its main loop has loads under 16 bytes")
    is_product = isinstance(problem := getattr(call.problem, "up", call.problem), GemmProblem)
    # A kernel that loads element by element is bound by those loads.
    if is_product and any(each.conflicts for each in loops) and "_any-" not in case.instance.id:
        failures.append("its main loop has bank conflicts")
    may_idle = is_product and (is_bound_by_mfma(problem, target) or _is_one_round(case, problem))
    share = _SHARE_FOR_LARGE_TILES if may_idle else 1
    if blocks is not None and is_large and blocks < share * target.compute_units:
        failures.append(f"it has too few blocks for {target.compute_units} compute units")
    return Report(
        workload=case.name,
        id=case.instance.id,
        vgprs=main.vgprs,
        sgprs=main.sgprs,
        lds_bytes=main.lds_bytes,
        spills=spills,
        scratch_bytes=scratch_bytes,
        occupancy=_occupancy(main, reading[0].threads),
        blocks=blocks,
        loop=loops[0],
        failures=failures,
    )


def _is_one_round(case: Case, problem: GemmProblem) -> bool:
    """With all of its weights in flight at once, more blocks would only add a split's launch."""
    kernel = getattr(case.instance, "kernel", None)
    return isinstance(kernel, StreamedKernel) and problem.k <= kernel.tile[2]


def _loads_narrowly(launch: Launch, loop: MainLoop) -> bool:
    """A sweep also reads its channels' parameters, and others a target, scales, pages or lse."""
    reads_others = re.search(r"sweep|^cross_entropy|_block_table|_dk|_by_\w+-", launch.kernel.id)
    return not loop.mix["load16"] if reads_others else loop.mix["load-narrow"] > 0


def _read(launch: Launch, target: Target) -> amdsim.Kernel:
    entry = launch.kernel.compile(target.name)
    return amdsim.CodeObject(entry.code).kernels[entry.symbol]


def _occupancy(kernel: amdsim.Kernel, threads: int) -> float:
    unit = _CAPACITIES[kernel.code_object.architecture.family]
    waves = ceil_div(threads, kernel.wave_size)
    by_registers = unit.registers_per_lane // round_up(kernel.vgprs, unit.register_granule)
    blocks = min(by_registers, unit.waves_per_simd) * _SIMDS // waves
    if kernel.lds_bytes:
        blocks = min(blocks, unit.lds_bytes // kernel.lds_bytes)
    return blocks * waves / _SIMDS
