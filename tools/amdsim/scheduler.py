"""Runs a batch of blocks to its end: branches, barriers and the order of waves."""

from collections import Counter

from amdsim.faults import Fault, Hang, MissingWait, Race
from amdsim.isa.control import BARRIERS, END
from amdsim.program import Program, Run
from amdsim.waves import Waves, first_wave

ORDERS = ("together", "forward", "reverse", "alternate")

# Every so many runs another group of waves gets a turn, in case the first spins on it.
FAIRNESS_PERIOD = 1021


class Scheduler:
    def __init__(self, program: Program, waves: Waves, order: str, step_limit: int) -> None:
        self.visits: Counter[int] = Counter()  # waves, by the address of the run that they entered
        self._program = program
        self._waves = waves
        self._order = order
        self._fair_turns = 0
        self._step_limit = step_limit
        self._ready = {waves.dispatch.kernel.entry: waves.everyone}
        self._parked: dict[int, int] = {}  # at a barrier, by the address after it
        self._first_waves = sum(1 << wave for wave in range(0, waves.count, waves.per_block))
        self._turns = list(range(waves.per_block))
        if order == "reverse":
            self._turns.reverse()

    def run(self) -> None:
        runs = steps = 0
        while self._ready:
            runs += 1
            fair = runs % FAIRNESS_PERIOD == 0
            if fair and self._parked:
                self._release_barriers()
            address, wave_set = self._take_next(fair)
            run = self._program.run_at(address)
            self.visits[address] += wave_set.bit_count()
            self._execute(run, wave_set)
            steps += len(run.steps)
            if steps > self._step_limit:
                where = self._waves.name_wave(first_wave(wave_set))
                raise Hang(f"{where} is still at {run.last} after {steps} instructions")
        self._check_races(still_running=0)

    def _take_next(self, fair: bool) -> tuple[int, int]:
        """The lowest address goes first, which lets waves that diverged meet again."""
        if fair:
            self._fair_turns += 1
            address = sorted(self._ready)[self._fair_turns % len(self._ready)]
            return address, self._ready.pop(address)
        if self._order == "together":
            address = min(self._ready)
            return address, self._ready.pop(address)
        candidates = (
            (address, self._ready[address] & self._first_waves << turn)
            for turn in self._turns
            for address in sorted(self._ready)
        )
        address, wave_set = next(candidate for candidate in candidates if candidate[1])
        _add(self._ready, address, self._ready.pop(address) & ~wave_set)
        return address, wave_set

    def _execute(self, run: Run, wave_set: int) -> None:
        waves, scoreboard = self._waves, self._waves.scoreboard
        waves.activate(wave_set)
        jumps = None
        try:
            for waves.instruction, registers, step in run.steps:
                if registers & scoreboard.busy_registers:
                    self._check_waits(registers)
                jumps = step(waves)
        except Fault as fault:
            raise type(fault)(f"{waves.instruction}: {fault}") from None
        if run.last_opcode == END:
            scoreboard.drain(wave_set)
        elif run.last_opcode in BARRIERS:
            _add(self._parked, run.last.next_address, wave_set)
        else:
            for address, jumpers in jumps or ():
                _add(self._ready, address, jumpers)
                wave_set &= ~jumpers
            _add(self._ready, run.last.next_address, wave_set)
        # Waiting until nothing else can run keeps the blocks of a batch in step.
        if self._parked and not self._ready:
            self._release_barriers()

    def _release_barriers(self) -> None:
        """Frees each block whose waves have all arrived or ended."""
        ready = sum(self._ready.values())
        size = self._waves.per_block
        blocks = ((1 << size) - 1 << first for first in range(0, ready.bit_length(), size))
        still_running = sum(block for block in blocks if block & ready)
        if not sum(self._parked.values()) & ~still_running:
            return
        self._check_races(still_running)
        parked, self._parked = self._parked, {}
        for address, wave_set in parked.items():
            _add(self._ready, address, wave_set & ~still_running)
            _add(self._parked, address, wave_set & still_running)
        if self._order == "alternate":
            self._turns.reverse()

    def _check_waits(self, registers: int) -> None:
        waves = self._waves
        if ticket := waves.scoreboard.blocker(registers, waves.active):
            where = waves.name_wave(first_wave(ticket.waves & waves.active))
            raise MissingWait(f"{where} has not waited for the result of {ticket.instruction}")

    def _check_races(self, still_running: int) -> None:
        waves = self._waves
        conflict = waves.races.close_interval(still_running)
        if conflict is not None:
            raise Race(
                f"race on LDS address {conflict.offset % waves.lds_stride:#x}: "
                f"the {conflict.access.kind} {conflict.access.ticket.instruction} "
                f"by {waves.name_wave(conflict.wave)} and "
                f"the {conflict.other.kind} {conflict.other.ticket.instruction} "
                f"by wave {conflict.other_wave % waves.per_block} "
                "have no wait and barrier between them"
            )


def _add(wave_sets: dict[int, int], address: int, wave_set: int) -> None:
    if wave_set:
        wave_sets[address] = wave_sets.get(address, 0) | wave_set
