"""Which mappings suit a walk, and with what blocks."""

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.rows.mappings import LANES, Columns, Mapping, Rows, Staged
from ckjit.rows.walk import FIRST_INPUT, Walk
from ckjit.support.arithmetic import power_of_two_from, power_of_two_up_to
from ckjit.targets import Target

_SMALL_BLOCK, _USUAL_BLOCK, _LARGE_BLOCK = 128, 256, 512
# What a compute unit holds of these kernels, whatever registers they need.
_RESIDENT_THREADS = 1024
# Loads in flight. Splitting columns leaves many partial results, so they take fewer, deeper blocks.
_SHALLOW, _DEEP = 4, 8
# A thread of a column reduction keeps a state for each of its outputs, in registers.
_MAX_STATE_BYTES = 160
_GATHERED_WIDTH = 4
# Of 16 bits, these end so soon that more and smaller blocks leave less of the chip idle at the end.
_SHORT_COLUMNS = range(32, 385)
# A row longer than this is better peeled, and any other slab must fit a tile twice.
_MAX_STAGED_ROW_BYTES, _MAX_STAGED_SLAB_BYTES = 1024, 8000


def ranked_mappings(walk: Walk, state_bytes: int, target: Target) -> list[Mapping]:
    """The best first. The last two take any strides."""
    most = power_of_two_up_to(_MAX_STATE_BYTES // state_bytes)
    gathered = min(_GATHERED_WIDTH, most) if walk.outputs >= LANES * _GATHERED_WIDTH else 1
    found = _staged(walk)
    if walk.runs_along_columns:
        if (width := min(most, walk.aligned_width)) > 1:
            found.append(Columns(width, _USUAL_BLOCK, _DEEP // len(walk.itemsizes)))
        elif gathered > 2 and walk.itemsizes == (2,) and walk.length in _SHORT_COLUMNS:
            found.append(Columns(2, _SMALL_BLOCK, _DEEP, vectors=False))
    elif (width := _row_width(walk)) > 1:
        found.append(Rows(width, _row_threads(walk, width, target), _SHALLOW))
    return found + general_mappings(walk, gathered)


def general_mappings(walk: Walk, gathered: int = 1) -> list[Mapping]:
    """They take any strides. The one that suits the walk comes first."""
    found = [Rows(1, _USUAL_BLOCK, _DEEP), Columns(gathered, _USUAL_BLOCK, _DEEP, vectors=False)]
    return found[::-1] if walk.runs_along_columns else found


def mapping_of_partials(walk: Walk, target: Target) -> Mapping:
    """There are few, so what counts is that each thread needs only one batch."""
    columns = Columns(1, _USUAL_BLOCK, _DEEP, vectors=False, slots=LANES // 4)
    if walk.runs_along_columns and walk.length <= columns.threads // columns.slots * columns.loads:
        return columns.at_its_best(walk, target)
    return Rows(1, _USUAL_BLOCK, _DEEP).at_its_best(walk, target)


def _row_threads(walk: Walk, width: int, target: Target) -> int:
    """Small blocks leave the fewest gaps between them. Few, long rows need larger ones."""
    if walk.outputs < target.compute_units:
        return _USUAL_BLOCK
    all_at_once = power_of_two_up_to(target.compute_units * _RESIDENT_THREADS // walk.outputs)
    two_batches = power_of_two_from(walk.length // (2 * _SHALLOW * width))
    return max(_SMALL_BLOCK, min(_LARGE_BLOCK, all_at_once, two_batches))


def _row_width(walk: Walk) -> int:
    """A row of one run peels its ends, so its inputs need only be misaligned alike."""
    alike = all(len(set(axis.strides[FIRST_INPUT:])) == 1 for axis in walk.kept)
    is_one_run = len(walk.reduced) == 1 and walk.is_contiguous
    can_peel = len(walk.itemsizes) == 1 or (alike and walk.aligned)
    if is_one_run and can_peel and walk.length >= _SHALLOW * walk.full_width:
        return walk.full_width
    return walk.aligned_width


def _staged(walk: Walk) -> list[Mapping]:
    """Unless vectors can walk it as it lies."""
    has_vectors = walk.aligned_width == walk.full_width and walk.inner_bytes >= 2 * VECTOR_BYTES
    is_one_run = len(walk.reduced) == 1 and not walk.runs_along_columns
    limit = _MAX_STAGED_ROW_BYTES if is_one_run else _MAX_STAGED_SLAB_BYTES
    slab_bytes = Staged.slab_bytes(walk)
    if has_vectors or slab_bytes is None or slab_bytes > limit:
        return []
    threads = _SMALL_BLOCK if slab_bytes <= _MAX_STAGED_ROW_BYTES else _USUAL_BLOCK
    return [Staged(walk.full_width, threads, _SHALLOW)]
