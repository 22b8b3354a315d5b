"""Which kernels an architecture offers for a product, and in which order."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from ckjit.core.instance import Instance
from ckjit.ops.gemm import sm90
from ckjit.ops.gemm.repack import Repacked, repacked
from ckjit.ops.gemm.skinny import SkinnyGemm, skinny_instances
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.sm90_tilings import every_hopper_instance, hopper_instances
from ckjit.products.access import Access, slower_operands
from ckjit.products.problem import GemmProblem
from ckjit.products.tensor_maps import copy_engine_reads, copy_engine_writes
from ckjit.products.tiled import SHORT_ROWS, TiledGemm, fastest_access, loads_vectors
from ckjit.products.tilings import one_wave_instances, tiled_instances
from ckjit.support.arithmetic import round_up
from ckjit.targets import Target

# A copy costs less than loading in place if each element is then used more often than this, or if
# it is so small that it costs little more than its launch.
_USES_TO_REPAY_A_COPY = {Access.ALIGNED: 24, Access.UNALIGNED: 64, Access.ANY_STRIDES: 24}
_SMALL_COPY_BYTES = 2**22
# A shallower product does not repay the launch, unless the copy lets it use Hopper's kernel.
_DEPTH_TO_REPAY_A_LAUNCH = {"cuda": 32, "hip": 256}
# Hopper's copy engine is slow on lines this short.
_SHORT_LINE_BYTES = 32
# Up to so many results and multiplies, a product costs little more than its launches.
_SMALL_RESULTS, _SMALL_MULTIPLIES = 2**17, 2**24
# With less of k, most of the skinny kernel's waves would have nothing to do.
_SKINNY_DEPTH = 128
_STREAMED_ROWS, _STREAMED_DEPTH = 512, 1024


def ranked_instances(problem: GemmProblem, target: Target) -> Iterator[Instance[GemmProblem]]:
    """The skinny kernel where it suits, then Hopper's own, the tiled one and the general instance.

    Operands that the fastest kernel cannot read are repacked for it, by default where that pays.
    Some come twice. Each family is ranked only when it is reached. The cpu's own comes before all.
    """
    if target.has_vector_loops:
        from ckjit.ops.gemm.packed import PackedGemm

        yield PackedGemm.of(problem)
    first = next(in_place := _in_place(problem, target))
    copying = [] if isinstance(first, Sm90Gemm) else _copying(problem, target)
    pays = copying and _copy_pays(problem, target, copying[0])
    ranked = [*copying, first] if pays else [first, *copying]
    skinny = []
    if min(problem.m, problem.n) <= 2 * SHORT_ROWS or _is_small(problem):
        skinny = skinny_instances(problem, target)
    if skinny and _suits(skinny[0], problem, ranked[0]):
        yield skinny[0]
    yield from chain(ranked, in_place, skinny)
    yield from tiled_instances(problem, target, "", "ab")


def at_any_width(
    listed: list[Instance[GemmProblem]], problem: GemmProblem
) -> list[Instance[GemmProblem]]:
    """Hopper's instances for every n, if it has any among those listed."""
    for each in listed:
        if isinstance(each, Sm90Gemm):
            return [*every_hopper_instance(problem)]
        if isinstance(each, Repacked) and isinstance(each.inner, Sm90Gemm):
            copied = repacked(problem, each.operands, each.along_k)
            return [replace(each, inner=it) for it in every_hopper_instance(copied)]
    return []


def _is_small(problem: GemmProblem) -> bool:
    results = problem.batches * round_up(problem.m, SHORT_ROWS) * round_up(problem.n, SHORT_ROWS)
    return results <= _SMALL_RESULTS and results * problem.k <= _SMALL_MULTIPLIES


def _suits(skinny: SkinnyGemm, problem: GemmProblem, rival: Instance[GemmProblem]) -> bool:
    """For one launch in place of two, or to stream an operand whose lines run along k."""
    reads_vectors = loads_vectors(problem.a) and loads_vectors(problem.b)
    if _is_small(problem) and not reads_vectors and not isinstance(rival, Sm90Gemm):
        return True
    if skinny.access(skinny.long) is Access.ANY_STRIDES or problem.k < _SKINNY_DEPTH:
        return False
    # Hopper's own kernel transposes a short operand for nothing, and streams a large b faster.
    is_outdone = isinstance(rival, Sm90Gemm) and (skinny.strided or _is_streamed(problem, rival))
    return min(problem.m, problem.n) <= SHORT_ROWS and not is_outdone


def _is_streamed(problem: GemmProblem, hopper: Sm90Gemm) -> bool:
    is_large = problem.n >= _STREAMED_ROWS and problem.k > _STREAMED_DEPTH
    return is_large and problem.b.dtype.itemsize == 2 and not hopper.block.direct


def _copying(problem: GemmProblem, target: Target) -> list[Repacked]:
    if target.platform == "cpu" or 0 in (problem.m, problem.n, problem.k, problem.batches):
        return []
    operands, dtype = {"a": problem.a, "b": problem.b}, problem.a.dtype
    has_hoppers_types = dtype is problem.b.dtype and dtype in sm90.OPERAND_TYPES
    unreadable = [name for name, each in operands.items() if not loads_vectors(each)]
    to_turn = []
    takes_gate = problem.products == 1 or copy_engine_writes(problem)
    if (
        target.name == "sm_90"
        and has_hoppers_types
        and takes_gate
        and len(problem.batch_sizes) == 1
    ):
        unreadable = [name for name, each in operands.items() if not copy_engine_reads(each)]
        if dtype.itemsize == 1:  # Hopper transposes only 16-bit types.
            to_turn = [name for name, each in operands.items() if not each.along_rows]
    names = "".join(sorted({*unreadable, *to_turn}))
    if not names:
        return []
    ranked = list(_in_place(repacked(problem, names, bool(to_turn)), target))
    return [Repacked(it, names, bool(to_turn)) for it in ranked if type(it) is type(ranked[0])]


def _copy_pays(problem: GemmProblem, target: Target, copying: Repacked) -> bool:
    def is_cheap(name: str) -> bool:
        copied, other = (problem.a, problem.b) if name == "a" else (problem.b, problem.a)
        nbytes = problem.batches * copied.rows * copied.length * copied.dtype.itemsize
        is_reused = other.rows > _USES_TO_REPAY_A_COPY[fastest_access(copied)]
        return is_reused or (nbytes <= _SMALL_COPY_BYTES and other.rows > SHORT_ROWS)

    is_deep = problem.k >= _DEPTH_TO_REPAY_A_LAUNCH[target.platform]
    return (is_deep or isinstance(copying.inner, Sm90Gemm)) and all(map(is_cheap, copying.operands))


def _in_place(problem: GemmProblem, target: Target) -> Iterator[TiledGemm | Sm90Gemm]:
    unaligned, strided = slower_operands(problem, fastest_access)
    # Beside a long unaligned operand, the other's alignment is not worth a kernel of its own.
    if ("a" if problem.m > problem.n else "b") in unaligned and not strided:
        unaligned = "ab"
    across = (each for each in (problem.a, problem.b) if not each.along_rows)
    is_narrow = any(each.rows * each.dtype.itemsize <= _SHORT_LINE_BYTES for each in across)
    is_hopper_last = is_narrow and not (unaligned or strided)
    yield from one_wave_instances(problem, target)
    if not is_hopper_last:
        yield from hopper_instances(problem, target)
    yield from tiled_instances(problem, target, unaligned, strided)
    if is_hopper_last:
        yield from hopper_instances(problem, target)
