"""A product whose operands may be quantised, grouped or gathered."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ckjit.arrays.coding import Coding
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.fusion import Expression
from ckjit.core.matrix import Matrix
from ckjit.products.problem import GemmProblem
from ckjit.quantization.stored import Stored, parts_of
from ckjit.support.values import value_class


class Groups(NamedTuple):
    """A product's batches are its groups. The slot `ends` has where each one ends."""

    divide_rows: bool
    """Those of A and C. Otherwise they divide k."""
    ends_type: DType
    ends_step: int = 1
    clears_rest: bool = True
    """Whether the rows past the last group are written."""
    gathers_from: int = 0
    """The rows of A, if the slot `a_rows` picks the product's among them."""


@value_class
class Product(GemmProblem):
    """In the fields of a plain product, a quantised operand is a stand-in that no kernel reads."""

    stored: tuple[Stored, ...] = ()
    """A, B and any gate, with rows along k."""
    groups: Groups | None = None
    first_row_of_b: int = 0
    """Where B starts in its stack. The gate starts at 0."""

    @classmethod
    def of_stacks(
        cls,
        stacks: Layouts,
        layouts: Layouts,
        codings: Mapping[str, Coding],
        activation: str | None,
        epilogue: Expression | None = None,
        groups: Groups | None = None,
    ) -> "Product":
        """`stacks` are as for a plain product. `layouts` has the arrays of those in `codings`."""
        batch = stacks["out"].shape[:-2]
        parts = {
            key: _with_batch(layout, batch)
            for name, coding in codings.items()
            for key, layout in parts_of(name, coding, layouts).items()
        }
        may_join_rows = not groups and ("a" not in codings or _has_own_rows(codings["a"], parts))
        plain = GemmProblem.of(stacks | parts, activation, epilogue, may_join_rows)
        by_slot = {each.slot.name: each for each in plain.extras}

        def stored(name: str, seen: Matrix) -> Stored:
            if name not in codings:
                return Stored(replace(seen, gate=None))
            if name == "a":
                found = Stored.of(name, codings[name], layouts, by_slot)
            else:
                turned = {key: each.transposed for key, each in by_slot.items()}
                found = Stored.of(name, codings[name], layouts, turned).transposed
            rows = found.values.rows if found.is_turned else seen.rows
            return replace(found, values=replace(found.values, rows=rows))

        operands = {"a": plain.a, "b": plain.b, "gate": plain.b.gate}
        every = tuple(stored(name, each) for name, each in operands.items() if each)
        extras = tuple(each for key, each in by_slot.items() if key not in parts)
        return cls(
            plain.a,
            plain.b,
            plain.c,
            plain.batch_sizes,
            extras,
            activation,
            epilogue,
            False,
            every,
            groups,
            0,
        )

    @property
    def transposed(self) -> "Product":
        return replace(super().transposed, stored=self.stored[::-1])

    @property
    def gathers(self) -> bool:
        return bool(self.groups and self.groups.gathers_from)

    @property
    def grouping(self) -> str:
        """Its Grouping, of kernel_src/tile/spans.h."""
        if not self.groups:
            return "kUngrouped"
        return "kGroupedRows" if self.groups.divide_rows else "kGroupedDepth"

    @property
    def name(self) -> str:
        """For an id: its operands and result."""
        words = [self.stored[0].name + "-gathered" * self.gathers, "by", self.stored[1].name]
        words += ["to", self.c.dtype.name]
        return "_".join(words + ["along-k"] * (self.grouping == "kGroupedDepth"))

    def with_batch_rank(self, rank: int) -> "Product":
        missing = rank - len(self.batch_sizes)
        stored = tuple(each.with_batch_axes(missing) for each in self.stored)
        return replace(super().with_batch_rank(rank), stored=stored)


def _with_batch(layout: Layout, batch: tuple[int, ...]) -> Layout:
    return layout.with_rank(len(batch) + 2).broadcast_to((*batch, *layout.shape[-2:]))


def _has_own_rows(coding: Coding, parts: Layouts) -> bool:
    """Whether a row's values and scales lie one stride from the last row's."""
    is_packed_down = coding.packing and coding.is_transposed
    has_one_step = coding.turned(coding.block)[0] == 1 or parts["a.scale"].shape[-2] <= 1
    return has_one_step and not is_packed_down
