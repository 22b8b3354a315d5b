"""Copies operands that the fast kernels cannot read into workspace from which they can."""

from dataclasses import replace
from typing import NamedTuple

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core import axes
from ckjit.core.axes import Axis
from ckjit.core.instance import Instance
from ckjit.core.matrix import Matrix
from ckjit.core.plan import Launch, Plan, Slot
from ckjit.jit.template import built_in_kernel
from ckjit.products.problem import GemmProblem
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.support.values import value_class
from ckjit.targets import Target, max_grid_x

REPACKED_ID = r"(?P<inner>.*)_repack-(?P<operands>a|b|ab)(?P<along_k>-k)?"
_THREADS = 256
# Long lines are padded to whole cache lines, so that no tile's row straddles two.
_LINE_BYTES, _LONG_LINE_BYTES = 128, 1024


@value_class
class Repacked(Instance[GemmProblem]):
    op = "gemm"

    inner: Instance[GemmProblem]
    operands: str
    along_k: bool = False
    """The copies' lines run along k, whichever way the operands' do."""

    @property
    def id(self) -> str:
        return f"{self.inner.id}_repack-{self.operands}{'-k' * self.along_k}"

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        if problem.k == 0:
            return "its operands are empty"
        return self.inner.unsupported_reason(repacked(problem, self.operands, self.along_k), target)

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        after = repacked(problem, self.operands, self.along_k)
        product = self.inner.plan(after, target, compute_units)
        sizes = problem.batch_sizes
        copies = [_Copy(problem.a, after.a, sizes), _Copy(problem.b, after.b, sizes)]
        launches = [_launch(*copies)]
        if copies[1].is_made and problem.b.gate and after.b.gate:
            copies.append(_Copy(problem.b.gate, after.b.gate, sizes))
            launches.append(_launch(_Copy(problem.a, problem.a, sizes), copies[-1]))
        workspace = {each.copy.slot: each.nbytes for each in copies if each.is_made}
        return Plan((*launches, *product.launches), {**product.workspace, **workspace})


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
    if lined.gate:
        copy = replace(copy, gate=_copy_of(lined.gate, batch_sizes, along_k=True))
    return copy if lined is source else copy.transposed


class _Copy(NamedTuple):
    source: Matrix
    copy: Matrix
    """The source itself, for an operand that is read in place."""
    batch_sizes: tuple[int, ...]

    @property
    def is_made(self) -> bool:
        return self.copy is not self.source

    @property
    def lined(self) -> tuple[Matrix, Matrix]:
        """Both, with the copy's lines as their rows."""
        source, copy, _ = self
        return (source, copy) if copy.along_rows else (source.transposed, copy.transposed)

    @property
    def walked(self) -> list[Axis]:
        """Counts vectors. Neighbouring threads read neighbouring memory."""
        if not self.is_made:
            return [Axis(0, (0, 0, 0))]
        source, copy = self.lined
        width = VECTOR_BYTES // source.dtype.itemsize
        along = Axis(ceil_div(source.length, width), (source.step * width, width, width))
        down = Axis(source.rows, (source.row_stride, copy.row_stride, 0))
        steps = zip(self.batch_sizes, source.batch_strides, copy.batch_strides, strict=True)
        batches = [Axis(size, (old, new, 0)) for size, old, new in steps if old]
        return [along, down, *batches] if source.along_rows else [down, along, *batches]

    @property
    def nbytes(self) -> int:
        _, copy = self.lined
        return axes.count(self.walked[2:]) * copy.rows * copy.row_stride * copy.dtype.itemsize

    def struct(self, rank: int, wide: bool) -> bytes:
        """Walk, of kernel_src/gemm/repack.hip."""
        (source, _), walked = self.lined, self.walked
        padding = [Axis(1, (0, 0, 0))] * (rank - len(walked))
        return axes.pack(wide, *walked, *padding, axes.count(walked), source.step, source.length)


def _launch(a: _Copy, b: _Copy) -> Launch:
    blocks = sum(ceil_div(axes.count(each.walked), _THREADS) for each in (a, b))
    wide = any(axes.needs_wide_offsets(each.walked, blocks * _THREADS) for each in (a, b))
    rank = max(len(each.walked) for each in (a, b))
    a_bytes, b_bytes = (each.source.dtype.itemsize for each in (a, b))
    kernel = built_in_kernel(
        "gemm/repack.hip",
        f"gemm_repack_{8 * a_bytes}-{8 * b_bytes}bit_axes{rank}{'_wide' * wide}",
        A_BYTES=a_bytes,
        B_BYTES=b_bytes,
        OFFSET_TYPE=axes.offset_type(wide),
        RANK=rank,
        THREADS=_THREADS,
    )
    slots = a.source.slot, a.copy.slot, b.source.slot, b.copy.slot
    arguments = (*slots, a.struct(rank, wide), b.struct(rank, wide))
    grid = (min(blocks, max_grid_x(_THREADS)), 1, 1)
    return Launch(kernel, grid, _THREADS, arguments, start=Start.EARLY)
