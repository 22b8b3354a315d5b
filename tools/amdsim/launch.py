"""Loads a code object into a card's memory and runs its kernels."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from amdsim import startup
from amdsim.banks import BankCounter
from amdsim.code_object import CodeObject, Kernel
from amdsim.faults import Fault
from amdsim.memory import Memory
from amdsim.program import Program
from amdsim.scheduler import ORDERS, Scheduler
from amdsim.waves import Dim3, Dispatch, Waves

# Enough lanes to hide NumPy's cost per call, and few enough to stay in the host's caches.
LANES_PER_BATCH = 16384
DEFAULT_STEP_LIMIT = 20_000_000


@dataclass(frozen=True)
class Launch:
    """What one launch did. Counts are totals over all its waves."""

    kernel: Kernel
    grid: Dim3
    block: Dim3
    lds_bytes: int
    _program: Program
    _visits: Counter[int]
    _banks: BankCounter

    @cached_property
    def executed(self) -> dict[int, int]:
        """How often each instruction ran, by address, in program order."""
        counts: Counter[int] = Counter()
        for address, visits in self._visits.items():
            for instruction, _, _ in self._program.run_at(address).steps:
                counts[instruction.address] += visits
        return dict(sorted(counts.items()))

    @cached_property
    def bank_conflicts(self) -> dict[int, int]:
        """Cycles lost to bank conflicts, by the address of each LDS access that ran."""
        return self._banks.totals()

    @property
    def opcodes(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for address, count in self.executed.items():
            counts[self.kernel.code_object.instructions[address].opcode] += count
        return counts


class Module:
    def __init__(self, code_object: CodeObject, memory: Memory) -> None:
        self.code_object = code_object
        self._memory = memory
        self._image = memory.allocate(len(code_object.elf.loaded_at(0)))
        relocated = code_object.elf.loaded_at(self._image.address)
        self._image.data[: len(relocated)] = np.frombuffer(relocated, np.uint8)

    @cached_property
    def _program(self) -> Program:
        return Program(self.code_object)

    def unload(self) -> None:
        self._memory.free(self._image)

    def launch(
        self,
        name: str,
        grid: Dim3,
        block: Dim3,
        arguments: bytes,
        dynamic_lds: int = 0,
        order: str | None = None,
    ) -> Launch:
        """Runs a kernel to its end, or raises a Fault. HIP's limits are not checked here."""
        kernel = self.code_object.kernels[name]
        order = order or os.environ.get("AMDSIM_ORDER") or ORDERS[0]
        if order not in ORDERS:
            raise ValueError(f"the wave order {order!r} is none of {', '.join(ORDERS)}")
        if len(arguments) < kernel.explicit_bytes:
            raise ValueError(f"{name} takes {kernel.explicit_bytes} bytes, not {len(arguments)}")
        memory, lds_bytes = self._memory, kernel.lds_bytes + dynamic_lds
        segment = memory.upload(
            startup.argument_segment(kernel, arguments, grid, block, dynamic_lds)
        )
        packet = memory.upload(startup.dispatch_packet(kernel, grid, block, lds_bytes))
        dispatch = Dispatch(
            kernel=kernel,
            grid=grid,
            block=block,
            lds_bytes=lds_bytes,
            memory=memory,
            code_address=self._image.address,
            kernarg_address=segment.address,
            packet_address=packet.address,
            banks=BankCounter(self.code_object.architecture.family),
        )
        try:
            visits = self._run_batches(dispatch, order)
        except Fault as fault:
            raise type(fault)(f"kernel {name} on {self.code_object.arch}: {fault}") from None
        finally:
            memory.free(segment)
            memory.free(packet)
        return Launch(kernel, grid, block, lds_bytes, self._program, visits, dispatch.banks)

    def _run_batches(self, dispatch: Dispatch, order: str) -> Counter[int]:
        step_limit = int(os.environ.get("AMDSIM_STEP_LIMIT", DEFAULT_STEP_LIMIT))
        lanes_per_block = dispatch.waves_per_block * dispatch.kernel.wave_size
        batch_size = max(LANES_PER_BATCH // lanes_per_block, 1)
        blocks = range(math.prod(dispatch.grid))
        if order == "reverse":
            blocks = blocks[::-1]
        visits: Counter[int] = Counter()
        # Inactive lanes compute on poison, and wrapping is what integers are meant to do.
        with np.errstate(all="ignore"):
            for start in range(0, len(blocks), batch_size):
                waves = Waves(dispatch, np.array(blocks[start : start + batch_size]))
                startup.initialise(waves)
                scheduler = Scheduler(self._program, waves, order, step_limit)
                scheduler.run()
                visits += scheduler.visits
        return visits
