"""A series: calls that are alike but for one size, such as a layer's at every count of tokens."""

import itertools
from collections.abc import Hashable, Iterator

from ckjit.core.spec import Spec


def series_through(call: Spec) -> Iterator[tuple[Hashable, int]]:
    """Yields each that the call belongs to, with its size there.

    That size is of one axis of a required array, or of one in each of two, as k is in a product.
    """
    layouts = call.seen_layouts
    arrays = tuple((name, it.dtype, it.aligned) for name, it in sorted(layouts.items()))
    main = [layouts[name] for name in call.operation.required]
    orders = tuple((len(each.shape), each.strides[-1:] == (1,)) for each in main)
    kind = (call.options._replace(dtype=None), arrays, orders)
    sizes = {(at, axis): size for at, it in enumerate(main) for axis, size in enumerate(it.shape)}
    pairs = (it for it in itertools.combinations(sizes, 2) if it[0][0] != it[1][0])
    for varying in (*zip(sizes), *(it for it in pairs if sizes[it[0]] == sizes[it[1]])):
        others = tuple(None if at in varying else size for at, size in sizes.items())
        yield (kind, others), sizes[varying[0]]
