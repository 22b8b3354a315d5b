"""A mixture of experts as two grouped products over the sorted choices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ckjit.arrays.coding import Coding
from ckjit.arrays.dtypes import BF16, DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.products.product import Groups, Product
from ckjit.quantization.stored import Stored

MAX_CHOICES, MAX_EXPERTS = 2**31 - 2**20, 2**20
UP_SLOTS = {"a": "x", "b": "gate_up", "gate": "gate_up", "out": "hidden"}
DOWN_SLOTS = {"a": "hidden", "b": "down", "out": "results"}
"""What each of a product's slots stands for."""


class MoeProblem(NamedTuple):
    layouts: Layouts
    up: Product
    down: Product

    @classmethod
    def of(
        cls, layouts: Layouts, codings: Mapping[str, Coding], activation: str | None
    ) -> "MoeProblem":
        x, gate_up, choices = layouts["x"], layouts["gate_up"], layouts["experts"].size
        (tokens, width), (count, _, inner) = x.shape, layouts["down"].shape
        seen = layouts | {
            "x": x._replace(
                shape=(choices, width), strides=(x.strides[0] * (tokens > 1), x.strides[1])
            ),
            "gate_up": gate_up._replace(shape=(count, inner, width)),
            "hidden": Layout.row_major((choices, inner), hidden_type(x)),
            "results": Layout.row_major((choices, width), hidden_type(x)),
        }
        groups = Groups(True, DType.int32, clears_rest=False)
        up = _product(UP_SLOTS, seen, codings, activation, groups._replace(gathers_from=tokens))
        down = _product(DOWN_SLOTS, seen, codings, None, groups)
        if inner == 1 and "gate_up" not in codings:  # One row has no stride, but these are two.
            both = (replace(it.values, row_stride=gate_up.strides[1]) for it in up.stored[1:])
            up = replace(up, stored=(up.stored[0], *map(Stored, both)))
        return cls(layouts, replace(up, first_row_of_b=inner), down)


def hidden_type(x: Layout) -> DType:
    """Returns that of each product's results."""
    return x.dtype if x.dtype in checks.FLOAT_TYPES else BF16


def _product(
    slots: Mapping[str, str],
    layouts: Layouts,
    codings: Mapping[str, Coding],
    activation: str | None,
    groups: Groups,
) -> Product:
    """The experts' matrices are transposed, as a linear layer's weight is."""
    count, stacks, own = layouts["down"].shape[0], {}, {}
    parts: Layouts = {}
    for role, name in slots.items():
        is_expert = role in ("b", "gate")
        layout = layouts[name].transposed if is_expert else layouts[name].with_rank(3)
        stacks[role] = layout.broadcast_to((count, *layout.shape[1:]))
        if coding := codings.get(name):
            own[role] = coding._replace(is_transposed=coding.is_transposed != is_expert)
            parts |= {f"{role}.{part}": layouts[f"{name}.{part}"] for part in coding.parts}
    stacks = {role: stacks[role] for role in ("a", "b", "out", *stacks)}
    return Product.of_stacks(stacks, parts, own, activation, groups=groups)
