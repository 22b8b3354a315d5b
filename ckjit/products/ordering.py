"""Act-order weights are stored sorted by group, so their activations are copied into that order."""

from dataclasses import replace

from ckjit.core.matrix import Matrix
from ckjit.core.matrix_walk import THREADS, MatrixWalk
from ckjit.core.plan import Plan, Slot
from ckjit.products.product import Product
from ckjit.quantization.stored import Stored

_ORDERED = Slot("ordered")


def in_stored_order(problem: Product) -> Product:
    """Returns the product of the copy, or the problem itself if no copy helps it."""
    if (side := _side_to_copy(problem)) is None:
        return problem
    weights, operands = problem.stored[1 - side], [problem.a, problem.b]
    operands[1 - side] = replace(operands[1 - side], length=weights.packed_length)
    operands[side] = _copy_of(problem, side)
    stored = Stored(operands[side]), replace(weights, positions=None)
    return replace(problem, a=operands[0], b=operands[1], stored=stored[:: -1 if side else 1])


def ordering_plan(op: str, problem: Product) -> Plan:
    if (side := _side_to_copy(problem)) is None:
        return Plan()
    source, copy = problem.stored[side].values, _copy_of(problem, side)
    walk, itemsize = MatrixWalk(problem.batch_sizes, source.rows, 1), source.dtype.itemsize
    kernel = walk.kernel(
        op, "products/permute.hip", f"permute_{8 * itemsize}bit", ELEMENT_BYTES=itemsize
    )
    positions = problem.stored[1 - side].positions or ()
    arguments = source.struct, copy.struct, *positions, source.length, copy.length
    launch = walk.launch(kernel, *arguments, parts=THREADS)
    return Plan((launch,), {_ORDERED: walk.size * copy.length * itemsize})


def _side_to_copy(problem: Product) -> int | None:
    if problem.products == 1 and not problem.groups:
        for side, (own, other) in enumerate((problem.stored, problem.stored[::-1])):
            if other.positions and not other.is_turned and not own.scale:
                return side
    return None


def _copy_of(problem: Product, side: int) -> Matrix:
    source, length = problem.stored[side].values, problem.stored[1 - side].packed_length
    return Matrix.dense(_ORDERED, source.dtype, source.rows, length, problem.batch_sizes)
