"""Copies operands that the fast kernels cannot read into workspace from which they can."""

import re
from dataclasses import dataclass, replace

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.dispatch.operation import Instance
from ckjit.dispatch.plan import Launch, Plan, Slot, ceil_div, round_up
from ckjit.jit.template import built_in_kernel
from ckjit.ops import axes
from ckjit.ops.axes import Axis
from ckjit.ops.gemm.problem import GemmProblem, Matrix
from ckjit.runtime.device import Start
from ckjit.targets import Target, max_grid_x

REPACKED_ID = re.compile(r"(?P<inner>.*)_repack-(?P<operands>a|b|ab)(?P<along_k>-k)?")
_THREADS = 256
# Long lines are padded to whole cache lines, so that no tile's row straddles two.
_LINE_BYTES, _LONG_LINE_BYTES = 128, 1024


@dataclass(frozen=True)
class Repacked(Instance[GemmProblem]):
    op = "gemm"

    inner: Instance[GemmProblem]
    operands: str
    along_k: bool = False
    """The copies' lines run along k, whichever way the operands' do."""

    @property
    def id(self) -> str:
        return f"{self.inner.id}_repack-{self.operands}{'-k' * self.along_k}"

    def obstacle(self, problem: GemmProblem, target: Target) -> str | None:
        if problem.k == 0:
            return "its operands are empty"
        return self.inner.obstacle(repacked(problem, self.operands, self.along_k), target)

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        after = repacked(problem, self.operands, self.along_k)
        product = self.inner.plan(after, target, compute_units)
        launches, workspace = [], dict(product.workspace)
        for name in self.operands:
            source, copy = getattr(problem, name), getattr(after, name)
            launch, workspace[copy.slot] = _copying(source, copy, problem.batch_sizes)
            launches.append(launch)
        return Plan((*launches, *product.launches), workspace)


def repacked(problem: GemmProblem, operands: str, along_k: bool) -> GemmProblem:
    """The same product, of the copies."""
    a, b = (
        _copy_of(matrix, problem.batch_sizes, along_k) if name in operands else matrix
        for name, matrix in (("a", problem.a), ("b", problem.b))
    )
    return replace(problem, a=a, b=b)


def _copy_of(source: Matrix, batch_sizes: tuple[int, ...], along_k: bool) -> Matrix:
    """A matrix that several batches share is copied once."""
    lined = source if along_k or source.along_rows else source.transposed
    itemsize = source.dtype.itemsize
    unit = _LINE_BYTES if lined.length * itemsize >= _LONG_LINE_BYTES else VECTOR_BYTES
    pitch = round_up(lined.length * itemsize, unit) // itemsize
    batch_strides, step = [], lined.rows * pitch
    for size, stride in zip(batch_sizes, source.batch_strides, strict=True):
        batch_strides.append(step if stride else 0)
        step *= size if stride else 1
    slot = Slot(f"repacked {source.slot.name}")
    copy = Matrix(
        slot, source.dtype, True, lined.rows, lined.length, pitch, 1, tuple(batch_strides), True
    )
    return copy if lined is source else copy.transposed


def _copying(source: Matrix, copy: Matrix, batch_sizes: tuple[int, ...]) -> tuple[Launch, int]:
    """With the copy's size in bytes."""
    if not copy.along_rows:
        source, copy = source.transposed, copy.transposed
    itemsize = source.dtype.itemsize
    width = VECTOR_BYTES // itemsize
    along = Axis(ceil_div(source.length, width), (source.step * width, width, width))
    down = Axis(source.rows, (source.row_stride, copy.row_stride, 0))
    steps = zip(batch_sizes, source.batch_strides, copy.batch_strides, strict=True)
    batches = [Axis(size, (old, new, 0)) for size, old, new in steps if old]
    # Neighbouring threads read neighbouring memory.
    walked = [along, down, *batches] if source.along_rows else [down, along, *batches]
    vectors, wide = axes.count(walked), axes.needs_wide_offsets(walked)
    kernel = built_in_kernel(
        "gemm/repack.hip",
        f"gemm_repack_{8 * itemsize}bit_axes{len(walked)}{'_wide' * wide}",
        ELEMENT_BYTES=itemsize,
        OFFSET_TYPE=axes.offset_type(wide),
        RANK=len(walked),
        THREADS=_THREADS,
    )
    grid = (min(ceil_div(vectors, _THREADS), max_grid_x(_THREADS)), 1, 1)
    arguments = (
        source.slot,
        copy.slot,
        axes.pack(wide, *walked),
        vectors,
        source.step,
        source.length,
    )
    nbytes = axes.count([down, *batches]) * copy.row_stride * itemsize
    return Launch(kernel, grid, _THREADS, arguments, start=Start.EARLY), nbytes
