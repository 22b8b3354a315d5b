"""What a kernel can do wrong."""


class Fault(Exception):
    """A kernel broke a rule of the hardware. The message says where."""


class IllegalAddress(Fault):
    """An access outside every allocation, the block's LDS or the lane's scratch."""


class MissingWait(Fault):
    """A register or LDS was used while a load into it was still in flight."""


class Race(Fault):
    """Two waves touched the same LDS bytes with no barrier between, and one of them wrote."""


class UnknownInstruction(Fault):
    """The simulator has no model of an opcode, an operand or a modifier."""


class Hang(Fault):
    """The kernel ran past the instruction limit."""
