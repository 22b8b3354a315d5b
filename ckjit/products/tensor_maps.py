"""What Hopper's copy engine can reach, and how a matrix is described to it."""

import struct

from ckjit.arrays.dtypes import BF16, FP16, FP32
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.matrix import Matrix
from ckjit.core.plan import TensorMap
from ckjit.products.epilogue import Epilogue
from ckjit.products.problem import GemmProblem
from ckjit.support.arithmetic import round_up

LINE_BYTES, BOX_ROWS = 128, 64
_MAX_SIDE, _MAX_PITCH_BYTES = 2**31 - 1024, 2**40
_SOURCE = struct.Struct("<iii")
# With this many tiles or fewer that read it, an operand passes through L2 only once.
_READERS_AT_ONCE = 2


def copy_engine_reads(matrix: Matrix) -> bool:
    line_bytes = matrix.line_length * matrix.dtype.itemsize
    has_pitch = matrix.lines == 1 or line_bytes <= matrix.pitch_bytes < _MAX_PITCH_BYTES
    fits = min(matrix.rows, matrix.length) > 0 and max(matrix.rows, matrix.length) < _MAX_SIDE
    strides, gate = matrix.batch_strides, matrix.gate
    is_stack = len(strides) == 1 and 0 <= strides[0] * matrix.dtype.itemsize < _MAX_PITCH_BYTES
    is_like_gate = not gate or gate.batch_strides == strides
    return matrix.has_aligned_lines and has_pitch and fits and is_stack and is_like_gate


def copy_engine_writes(problem: GemmProblem) -> bool:
    return stages_result(problem) and copy_engine_reads(problem.c) and problem.c.has_whole_vectors


def stages_result(problem: GemmProblem) -> bool:
    """Whether results are finished in registers, and then pass through shared memory."""
    is_narrow = problem.c.dtype in (FP16, BF16)
    return is_narrow and problem.c.step == 1 and Epilogue(problem).real is FP32


def source_of(
    operand: Matrix, tile_rows: int, sharers: int, batches: int, readers: int
) -> tuple[TensorMap, bytes]:
    """The copy engine is slow over rows past the edge, so a short operand has fewer loaded."""
    rows = min(tile_rows, round_up(operand.rows, sharers if operand.along_rows else BOX_ROWS))
    is_stack = operand.batch_strides[0] != 0
    is_read_once = readers * (1 if is_stack else batches) <= _READERS_AT_ONCE
    source = _SOURCE.pack(is_stack, rows, is_read_once)
    shares_k = tile_rows // BOX_ROWS % sharers
    lines = rows // sharers if operand.along_rows else BOX_ROWS // (sharers if shares_k else 1)
    return tensor_map_of(operand, lines, batches), source


def tensor_map_of(matrix: Matrix, box_lines: int, batches: int) -> TensorMap:
    """An axis of one element still needs a pitch."""
    itemsize = matrix.dtype.itemsize
    pitch = matrix.pitch_bytes or round_up(matrix.line_length * itemsize, VECTOR_BYTES)
    batch_pitch = matrix.batch_strides[0] * itemsize
    sizes = (matrix.line_length, matrix.lines, batches if batch_pitch else 1)
    box = (LINE_BYTES // itemsize, box_lines)
    return TensorMap(matrix.slot, itemsize, sizes, (pitch, batch_pitch or pitch), box)
