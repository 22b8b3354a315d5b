"""An instruction's text as an opcode, operands and modifiers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_

from amdsim import waves as state
from amdsim.cards import Architecture
from amdsim.disassembly import opcode_of
from amdsim.faults import UnknownInstruction
from amdsim.waves import Waves

# A step that branches returns addresses, each with the set of waves that go there.
Jumps = list[tuple[int, int]]
Step = Callable[[Waves], Jumps | None]

TOKEN = re.compile(r"(?:[^\s,\[(]|\[[^\]]*\]|\([^)]*\))+")
MODIFIER = re.compile(r"(\w+):(.+)")
REGISTER = re.compile(r"(s|v|a|ttmp)(?:(\d+)|\[(\d+):(\d+)\])(?:\.([lh]))?")
WRAPPER = re.compile(r"(neg|abs|sext|lit)\((.+)\)")
FLAGS = frozenset(
    ("clamp", "glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "offen", "idxen", "lds", "gds")
) | {"row_mirror", "row_half_mirror"}
NAMED_REGISTERS = {
    "vcc": (state.VCC, 2),
    "vcc_lo": (state.VCC, 1),
    "vcc_hi": (state.VCC + 1, 1),
    "exec": (state.EXEC, 2),
    "exec_lo": (state.EXEC, 1),
    "exec_hi": (state.EXEC + 1, 1),
    "flat_scratch": (state.FLAT_SCRATCH, 2),
    "flat_scratch_lo": (state.FLAT_SCRATCH, 1),
    "flat_scratch_hi": (state.FLAT_SCRATCH + 1, 1),
    "m0": (state.M0, 1),
    "src_scc": (state.SCC, 1),
}
NAMED_CONSTANTS = {
    "null": 0,
    "off": 0,
    "src_shared_base": state.SHARED_APERTURE << 32,
    "src_private_base": state.PRIVATE_APERTURE << 32,
}
FILE_STARTS = {"s": 0, "v": 256, "a": 512}
CONSTANT = "constant"


@dataclass(frozen=True)
class Operand:
    file: str  # s, v, a or CONSTANT
    index: int = 0
    count: int = 1
    half: int | None = None
    value: int | float = 0
    is_float: bool = False  # keeps 1.0 and 1, whose bits differ, from comparing equal
    is_literal: bool = False  # as opposed to an inline constant
    negated: bool = False
    absolute: bool = False
    sign_extended: bool = False

    @property
    def bits(self) -> int:
        """The registers as a bit set, with a bit for each 16-bit half."""
        if self.file == CONSTANT:
            return 0
        halves = (1 << 2 * self.count) - 1 if self.half is None else 1 << self.half
        return halves << 2 * (FILE_STARTS[self.file] + self.index)

    def dword(self, number: int) -> "Operand":
        return self if self.file == CONSTANT else replace(self, index=self.index + number, count=1)


def bits_of(operands: Iterable[Operand]) -> int:
    return reduce(or_, (operand.bits for operand in operands), 0)


@cache
def parse_operand(text: str) -> Operand:
    if match := REGISTER.fullmatch(text):
        file, single, first, last, half = match.groups()
        index = int(single or first)
        count = int(last) - index + 1 if last else 1
        if file == "ttmp":
            file, index = "s", state.TTMP + index
        return Operand(file, index, count, "lh".index(half) if half else None)
    if text in NAMED_REGISTERS:
        return Operand("s", *NAMED_REGISTERS[text])
    if text in NAMED_CONSTANTS:
        return Operand(CONSTANT, value=NAMED_CONSTANTS[text])
    if re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", text):
        return Operand(CONSTANT, value=int(text, 0), is_literal="x" in text)
    if re.fullmatch(r"-?\d+\.\d+", text):
        return Operand(CONSTANT, value=float(text), is_float=True)
    return _parse_modified(text)


def _parse_modified(text: str) -> Operand:
    if match := WRAPPER.fullmatch(text):
        wrapper, inner = match.groups()
    elif text.startswith("-"):
        wrapper, inner = "neg", text[1:]
    elif text.startswith("|"):
        wrapper, inner = "abs", text[1:-1]
    else:
        raise UnknownInstruction(f"unknown operand {text}")
    operand = parse_operand(inner)
    if wrapper == "lit":
        return operand
    if wrapper == "neg":
        return replace(operand, negated=True)
    if wrapper == "abs":
        return replace(operand, absolute=True)
    return replace(operand, sign_extended=True)


class Statement:
    """Notes which modifiers were consulted, so that one that was ignored can be refused."""

    def __init__(self, text: str, architecture: Architecture) -> None:
        self.text = text
        self.architecture = architecture
        self.opcode = opcode_of(text)
        self.words: list[str] = []
        self.modifiers: dict[str, str] = {}
        for token in TOKEN.findall(text)[1:]:
            if token in FLAGS:
                self.modifiers[token] = ""
            elif ":" in token and (match := MODIFIER.fullmatch(token)):
                self.modifiers[match[1]] = match[2]
            else:
                self.words.append(token)
        self.unread = set(self.modifiers)

    @property
    def operands(self) -> list[Operand]:
        return [parse_operand(word) for word in self.words]

    def modifier(self, name: str) -> str | None:
        self.unread.discard(name)
        return self.modifiers.get(name)

    def flag(self, name: str) -> bool:
        return self.modifier(name) is not None

    def number(self, name: str, default: int = 0) -> int:
        text = self.modifier(name)
        return default if text is None else int(text, 0)

    def numbers(self, name: str, default: int = 0) -> list[int]:
        """A list such as op_sel:[0,1], padded to four entries."""
        text = self.modifier(name)
        given = [int(item) for item in text[1:-1].split(",")] if text else []
        return given + [default] * (4 - len(given))


# The registers that must not be in flight, and what the instruction does.
Decoded = tuple[int, Step]
