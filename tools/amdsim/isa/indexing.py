"""Vector registers picked at run time, which is how small arrays stay out of scratch."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from amdsim.disassembly import Instruction
from amdsim.isa.operands import reader, writer
from amdsim.isa.syntax import Decoded, Statement, bits_of, parse_operand
from amdsim.memory import POISON
from amdsim.waves import Waves

INDEXED_MOVES = {"SRC0": "v_movrels_b32", "DST": "v_movreld_b32"}
MODE_ON = re.compile(r"s_set_gpr_idx_on (\S+), gpr_idx\((SRC0|DST)\)")


def without_index_mode(instructions: Iterable[Instruction]) -> Iterator[tuple[int, str]]:
    """Each address and text, with gfx9's index mode spelled as later generations' moves."""
    move = None
    for instruction in instructions:
        text = instruction.text
        if text.startswith("s_set_gpr_idx") and (match := MODE_ON.fullmatch(text)):
            text, move = f"s_mov_b32 m0, {match[1]}", INDEXED_MOVES[match[2]]
        elif text == "s_set_gpr_idx_off":
            text, move = "s_nop 0", None
        elif move and text.startswith("v_mov_b32_e32"):
            text = text.replace("v_mov_b32", move)
        elif move and text.startswith("v_"):
            text = f"indexed_{text}"  # has no model, and so is reported
        yield instruction.address, text


def decode(statement: Statement) -> Decoded | None:
    if statement.opcode not in INDEXED_MOVES.values():
        return None
    result, source = statement.operands
    read_index = reader(parse_operand("m0"), "i32")
    read, write = reader(source, "u32"), writer(result, "u32")

    def read_indexed(waves: Waves) -> None:
        file, numbers = waves.files["v"], source.index + read_index(waves)[:, 0]
        exists = (numbers >= 0) & (numbers < len(file))
        values = file[numbers * exists, np.arange(waves.count)]
        write(waves, np.where(exists[:, None], values, POISON))

    def write_indexed(waves: Waves) -> None:
        file, numbers = waves.files["v"], result.index + read_index(waves)
        rows, lanes = np.nonzero(waves.lanes & (numbers >= 0) & (numbers < len(file)))
        file[numbers[rows, 0], rows, lanes] = waves.spread(read(waves))[rows, lanes]

    reads = statement.opcode == INDEXED_MOVES["SRC0"]
    return bits_of([result, source]), read_indexed if reads else write_indexed
