"""A simulated AMD card, for tests: a stand-in HIP runtime over an interpreter of code objects."""

from amdsim.cards import ARCHITECTURES, Card
from amdsim.code_object import CodeObject, Kernel
from amdsim.disassembly import Instruction, find_objdump
from amdsim.faults import Fault, Hang, IllegalAddress, MissingWait, Race, UnknownInstruction
from amdsim.history import last_fault, last_launch, launch_count
from amdsim.launch import Launch, Module
from amdsim.memory import Memory
from amdsim.program import unknown_instructions
from amdsim.rocm_folder import environment

__all__ = [
    "ARCHITECTURES",
    "Card",
    "CodeObject",
    "Fault",
    "Hang",
    "IllegalAddress",
    "Instruction",
    "Kernel",
    "Launch",
    "Memory",
    "MissingWait",
    "Module",
    "Race",
    "UnknownInstruction",
    "environment",
    "find_objdump",
    "last_fault",
    "last_launch",
    "launch_count",
    "unknown_instructions",
]
