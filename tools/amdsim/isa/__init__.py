"""What each instruction does."""

from functools import lru_cache

from amdsim.cards import Architecture
from amdsim.faults import UnknownInstruction
from amdsim.isa import (
    alu,
    control,
    float_ops,
    indexing,
    integer_ops,
    lanes,
    matrix,
    memory_ops,
    scalar_ops,
)
from amdsim.isa.syntax import Decoded, Statement

# Importing these fills the table of operations.
__all__ = ["decode", "float_ops", "integer_ops", "scalar_ops"]

GROUPS = (alu, memory_ops, control, lanes, matrix, indexing)


@lru_cache(maxsize=1 << 16)
def decode(text: str, architecture: Architecture) -> Decoded:
    statement = Statement(text, architecture)
    for group in GROUPS:
        decoded: Decoded | None = group.decode(statement)
        if decoded is None:
            continue
        if statement.unread:
            raise UnknownInstruction(f"unknown modifier {', '.join(sorted(statement.unread))}")
        return decoded
    raise UnknownInstruction(f"unknown instruction {statement.opcode}")
