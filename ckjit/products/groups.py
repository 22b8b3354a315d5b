"""The spans of a grouped product: kernel_src/products/spans.hip."""

from ckjit.core.matrix import divisors
from ckjit.core.plan import Launch, Plan, Slot
from ckjit.jit.template import shared_kernel
from ckjit.products.product import Product
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Dim3, Target

ENDS, SPANS, A_ROWS = Slot("ends"), Slot("spans"), Slot("a_rows")
_THREADS, _SPAN_BYTES = 256, 32


def most_tiles(problem: Product, tile: Dim3) -> Dim3:
    """Returns the tiles down, across and through the batches that any sizes of groups can need."""
    down, across, batches = problem.tiles(tile)
    if problem.grouping != "kGroupedRows":
        return down, across, batches
    return min(problem.m, down + batches), across, 1


def rows_in_group(problem: Product) -> int:
    """Returns their mean, among the groups that can have any."""
    return ceil_div(problem.m, max(1, min(problem.m, problem.batches)))


def spans_plan(op: str, problem: Product, tile: Dim3, target: Target) -> Plan:
    if not (groups := problem.groups):
        return Plan()
    # The cpu runs a block's threads one after another.
    threads = target.wave_size if target.platform == "cpu" else _THREADS
    id = f"spans_{groups.ends_type.name}"
    kernel = shared_kernel(op, "products/spans.hip", id, END_TYPE=groups.ends_type, THREADS=threads)
    extent, rows, count = problem.k, 0, problem.batches
    if groups.divide_rows:
        extent, rows, count = problem.m, tile[0], most_tiles(problem, tile)[0]
    lists_rest = groups.divide_rows and groups.clears_rest
    arguments = ENDS, groups.ends_step, problem.batches, extent, SPANS, divisors([rows]), lists_rest
    launch = Launch(kernel, (1, 1, 1), threads, arguments, start=Start.EARLY)
    return Plan((launch,), {SPANS: (1 + count) * _SPAN_BYTES})
