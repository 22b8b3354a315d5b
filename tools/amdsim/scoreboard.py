"""Which memory instructions are in flight, and which wait retires them.

Sets of waves and of registers are bit sets in Python integers.
"""

from dataclasses import dataclass

from amdsim.disassembly import Instruction

VECTOR, LDS, SCALAR = "vector", "lds", "scalar"

# The widest hardware counter has six bits; a wave stalls rather than exceed it.
MOST_IN_FLIGHT = 63


@dataclass(slots=True, eq=False)
class Ticket:
    instruction: Instruction
    registers: int
    waves: int  # those that have not yet waited for it


class Scoreboard:
    def __init__(self) -> None:
        self.queues: dict[str, list[Ticket]] = {VECTOR: [], LDS: [], SCALAR: []}
        self.busy_registers = 0

    def issue(self, queue: str, instruction: Instruction, registers: int, waves: int) -> Ticket:
        tickets = self.queues[queue]
        if tickets and len(tickets) % (4 * MOST_IN_FLIGHT) == 0:
            self.wait(queue, MOST_IN_FLIGHT, waves)
        ticket = Ticket(instruction, registers, waves)
        self.queues[queue].append(ticket)
        self.busy_registers |= registers
        return ticket

    def wait(self, queue: str, allowed: int, waves: int) -> None:
        """Retires all but the newest `allowed` instructions of each of `waves`."""
        tickets = self.queues[queue]
        # Scalar loads return in any order, so only a count of zero proves anything.
        if len(tickets) <= allowed or (queue == SCALAR and allowed):
            return
        if allowed == 0 or all(ticket.waves & waves == waves for ticket in tickets[-allowed:]):
            for ticket in tickets[: len(tickets) - allowed]:
                ticket.waves &= ~waves
        else:
            _retire_diverged(tickets, allowed, waves)
        self.queues[queue] = [ticket for ticket in tickets if ticket.waves]
        self.busy_registers = 0
        for remaining in self.queues.values():
            for ticket in remaining:
                self.busy_registers |= ticket.registers

    def drain(self, waves: int) -> None:
        for queue in self.queues:
            self.wait(queue, 0, waves)

    def blocker(self, registers: int, waves: int) -> Ticket | None:
        for tickets in self.queues.values():
            for ticket in tickets:
                if ticket.registers & registers and ticket.waves & waves:
                    return ticket
        return None


def _retire_diverged(tickets: list[Ticket], allowed: int, waves: int) -> None:
    """For waves that took different branches, and so issued different instructions."""
    with_newer = [waves] + [0] * allowed  # [n]: the waves that have at least n newer tickets
    for ticket in reversed(tickets):
        issuers = ticket.waves
        ticket.waves &= ~with_newer[allowed]
        for count in range(allowed, 0, -1):
            with_newer[count] |= with_newer[count - 1] & issuers
