"""Launches in which each thread takes runs of a row: kernel_src/common/matrix_walk.h."""

import math
from typing import Any, NamedTuple

from ckjit.core.matrix import Matrix, divisors
from ckjit.core.plan import Launch, Struct
from ckjit.jit.template import Kernel, shared_kernel
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import max_grid_x

THREADS = 256


class MatrixWalk(NamedTuple):
    batch_sizes: tuple[int, ...]
    rows: int
    runs: int
    """In a row."""

    @property
    def size(self) -> int:
        return math.prod(self.batch_sizes) * self.rows * self.runs

    @property
    def struct(self) -> Struct:
        return divisors([*self.batch_sizes, self.rows, self.runs]) + Struct("Q", (self.size,))

    def kernel(self, op: str, path: str, id: str, **parameters: object) -> Kernel:
        """Its template is also told RANK and THREADS."""
        rank = len(self.batch_sizes)
        id += f"_batched{rank}" * (rank > 1)
        return shared_kernel(op, path, id, RANK=rank, THREADS=THREADS, **parameters)

    def launch(self, kernel: Kernel, *arguments: Any, parts: int = 1, splits: int = 1) -> Launch:
        """`parts` threads share a run, in each of `splits` blocks. The walk goes first."""
        blocks = min(max(1, ceil_div(self.size * parts, THREADS)), max_grid_x(THREADS))
        arguments = (self.struct, *arguments)
        return Launch(kernel, (blocks, splits, 1), THREADS, arguments, start=Start.EARLY)


def has_runs(matrix: Matrix, width: int) -> bool:
    """Whether each row is whole, aligned runs of so many adjacent elements."""
    steps = (matrix.length, matrix.row_stride, *matrix.batch_strides)
    return matrix.aligned and matrix.step == 1 and math.gcd(*steps) % width == 0
