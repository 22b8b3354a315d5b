"""A code object as runs of straight-line steps, each decoded when it is first reached."""

from dataclasses import dataclass

from amdsim.code_object import CodeObject, Kernel
from amdsim.disassembly import Instruction
from amdsim.faults import IllegalAddress, UnknownInstruction
from amdsim.isa import decode
from amdsim.isa.control import ends_run
from amdsim.isa.indexing import without_index_mode
from amdsim.isa.syntax import Step


@dataclass(frozen=True)
class Run:
    """Only the last step may send waves elsewhere."""

    steps: list[tuple[Instruction, int, Step]]  # with the registers that must not be in flight
    last: Instruction
    last_opcode: str


class Program:
    def __init__(self, code_object: CodeObject) -> None:
        self._architecture = code_object.architecture
        self._instructions = code_object.instructions
        self._texts = dict(without_index_mode(self._instructions.values()))
        self._targets = {each.branch_target for each in self._instructions.values()}
        self._runs: dict[int, Run] = {}

    def run_at(self, address: int) -> Run:
        if address not in self._runs:
            self._runs[address] = self._decode_run(address)
        return self._runs[address]

    def _decode_run(self, address: int) -> Run:
        steps = []
        while True:
            instruction = self._instructions.get(address)
            if instruction is None:
                raise IllegalAddress(f"there is no instruction at {address:#x}")
            try:
                registers, step = decode(self._texts[address], self._architecture)
            except UnknownInstruction as error:
                raise UnknownInstruction(f"{error} in {instruction}") from None
            steps.append((instruction, registers, step))
            address = instruction.next_address
            if ends_run(instruction.text) or address in self._targets:
                return Run(steps, instruction, instruction.opcode)


def unknown_instructions(kernel: Kernel) -> dict[str, str]:
    """Each thing in a kernel that has no model, reached or not, with an instruction that has it."""
    unknown: dict[str, str] = {}
    for _, text in without_index_mode(kernel.instructions):
        try:
            decode(text, kernel.code_object.architecture)
        except UnknownInstruction as error:
            unknown.setdefault(str(error), text)
    return unknown
