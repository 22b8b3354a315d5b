"""Which tilings suit a problem, the best first."""

from dataclasses import replace

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.rows.problem import RowProblem
from ckjit.rows.tiling import BEST_PARTS, ITEM_COUNTS, Tiling, registers_for_an_item
from ckjit.support.arithmetic import ceil_div, power_of_two_from
from ckjit.targets import MAX_BLOCK_THREADS, Target

# What a thread can hold of a row, with registers to spare in the largest block.
_MAX_HELD_BYTES = 128
# The same beside column sums, in a block of half that size.
_MAX_HELD_REGISTERS = 80
_LANES = 32
# Of a block that is one of several on a compute unit: in a cluster, or passing over a row once.
_SMALL_BLOCK = 256
_MAX_CLUSTER = 8
_CPU_ITEMS = 8


def general_tiling(problem: RowProblem) -> Tiling:
    return Tiling("chunked" if problem.traits.measures else "split", _SMALL_BLOCK, 4, 1)


def ranked_tilings(problem: RowProblem, target: Target) -> list[Tiling]:
    has_loops = target.has_vector_loops and problem.length > 0
    return [Tiling("loops", 1, _CPU_ITEMS, 1)] * has_loops + _gpu_tilings(problem, target)


def _gpu_tilings(problem: RowProblem, target: Target) -> list[Tiling]:
    traits, width = problem.traits, problem.width
    passes_once = not (traits.measures and traits.writes)
    max_items, max_threads = _most_items(problem), MAX_BLOCK_THREADS
    if passes_once or traits.column_sums:
        max_threads = _SMALL_BLOCK if passes_once else BEST_PARTS
    across = 1
    if problem.rows_are_adjacent:
        across = _side_by_side(problem, max_items * width, max_threads)
    max_parts = max_threads // across

    resident = [replace(it, side_by_side=across) for it in _held(problem, 1, max_parts)]
    wanted = min(_best_parts(problem, target), BEST_PARTS // across)
    resident.sort(key=lambda tiling: abs(tiling.parts.bit_length() - wanted.bit_length()))
    if problem.length == 0:
        return resident

    items = min(max_items, 16) if passes_once else max(1, max_items // 2)
    chunked = Tiling("chunked", max_parts, items, width, across)
    split = Tiling("split", min(max_threads, BEST_PARTS) // across, items, width, across)
    if not traits.measures:
        return [*resident, split]
    splits = [split]
    if split.blocks(problem) * ceil_div(problem.length, split.chunk) < target.compute_units:
        splits.insert(0, replace(split, parts=split.parts // 4))
    splits = [each for each in splits if each.parts * across >= _SMALL_BLOCK // 2]
    filling = target.compute_units * (8 if passes_once else 3) // 4
    walked = [chunked, *splits] if chunked.blocks(problem) >= filling else [*splits, chunked]
    if passes_once or traits.column_sums or across > 1 or target.name != "sm_90":
        return resident + walked
    # The largest block has a compute unit to itself, whose memory rests while it computes.
    small = [each for each in resident if each.parts <= BEST_PARTS]
    return small + _clusters(problem, target) + resident[len(small) :] + walked


def _most_items(problem: RowProblem) -> int:
    width, real = problem.width, problem.real.itemsize
    most = _MAX_HELD_BYTES // real // width
    if problem.traits.column_sums:
        most = min(most, _MAX_HELD_REGISTERS // registers_for_an_item(problem, width))
    elif problem.traits.also_holds:
        held = (problem.layouts[it].dtype.itemsize for it in problem.traits.also_holds)
        most = min(most, _MAX_HELD_BYTES // (max(4, width * max(held)) * 2))
    return max(count for count in ITEM_COUNTS if count <= max(1, most))


def _held(problem: RowProblem, least_parts: int, most_parts: int) -> list[Tiling]:
    """Returns each that can hold a row, from the fewest parts to the most."""
    width, max_items, found = problem.width, _most_items(problem), []
    vectors = problem.length // width
    least_parts = max(least_parts, 2 * width * problem.peels)  # A thread takes one edge at most.
    for parts in (2**bits for bits in range(least_parts.bit_length() - 1, most_parts.bit_length())):
        needed = ceil_div(vectors, parts)
        if needed <= max_items and parts < 2 * max(1, vectors):
            items = next(count for count in ITEM_COUNTS if count >= needed)
            found.append(Tiling("resident", parts, items, width))
    return found


def _clusters(problem: RowProblem, target: Target) -> list[Tiling]:
    """For rows that a small block cannot hold. Few rows are spread over more compute units."""
    if _held(problem, 1, _SMALL_BLOCK):
        return []
    found = [
        replace(it, kind="cluster", cluster=min(_MAX_CLUSTER, it.parts // _SMALL_BLOCK))
        for it in _held(problem, 2 * _SMALL_BLOCK, _MAX_CLUSTER * MAX_BLOCK_THREADS)[:3]
    ]
    found = [each for each in found if not each.exceeds_grid(problem)]
    is_small = len(found) > 1 and found[1].threads(problem) <= BEST_PARTS
    if is_small and found[1].blocks(problem) <= target.compute_units:
        found[:2] = found[1], found[0]
    return found


def _best_parts(problem: RowProblem, target: Target) -> int:
    """A few loads to a thread keep memory busy. With few rows, more threads answer sooner."""
    width = problem.width
    vectors = problem.length // width
    room = target.compute_units * BEST_PARTS // max(1, problem.row_count)
    # The threads of a short row lie side by side, so that each load takes whole pieces of memory.
    if width <= 2:
        few = max(4, VECTOR_BYTES // (width * problem.data.dtype.itemsize))
        wanted = max(ceil_div(vectors, 24 // width), min(ceil_div(vectors, few), _LANES // 2))
    else:
        wanted = max(ceil_div(vectors, problem.traits.best_items), min(vectors, 8))
    return min(BEST_PARTS, power_of_two_from(max(wanted, min(vectors, room))))


def _side_by_side(problem: RowProblem, most: int, max_threads: int) -> int:
    """A wave's worth, or down to a quarter if that lets a block hold its rows whole."""
    fitting = max_threads // power_of_two_from(ceil_div(problem.length, most))
    return min(_LANES, max(_LANES // 4, fitting), power_of_two_from(problem.rows[0].size))
