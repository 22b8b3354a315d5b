"""The shapes of a product's arguments, as in numpy.matmul, and each as a stack of matrices."""

from typing import NamedTuple

from ckjit.arrays.layout import Layout
from ckjit.core import checks
from ckjit.errors import ArgumentError


class Shapes(NamedTuple):
    a: Layout
    b: Layout

    def check(self) -> None:
        a, b = self.a.shape, self.b.shape
        if not a or not b:
            raise ArgumentError(f"a is {a} and b is {b}; each needs at least one axis")
        if a[-1] != b[-min(2, len(b))]:
            advice = "a needs as many columns as b has rows"
            advice += "; did you mean b.T?" * (a[-1] == b[-1])
            raise ArgumentError(f"a is {a} and b is {b}; {advice}")
        if len(b) > 2 and not all(checks.broadcasts(each[:-2], self.batch) for each in (a, b)):
            raise ArgumentError(f"a is {a} and b is {b}, whose batch axes do not broadcast")

    @property
    def batch(self) -> tuple[int, ...]:
        if len(self.b.shape) <= 2:
            return self.a.shape[:-2]
        short, long = sorted((self.a.shape[:-2], self.b.shape[:-2]), key=len)
        lead = len(long) - len(short)
        pairs = zip(long[lead:], short, strict=True)
        return (*long[:lead], *(other if size == 1 else size for size, other in pairs))

    @property
    def result(self) -> tuple[int, ...]:
        """A vector adds no axis."""
        columns = self.b.shape[-1:] if len(self.b.shape) > 1 else ()
        return (*self.batch, *self.a.shape[-2:-1], *columns)

    @property
    def stack(self) -> tuple[int, ...]:
        """The result's, with both axes of its matrices."""
        return (*self.batch, self.operands[0].shape[-2], self.operands[1].shape[-1])

    @property
    def operands(self) -> tuple[Layout, Layout]:
        if len(self.a.shape) == len(self.b.shape) == 2:
            return self
        a = self.a if len(self.a.shape) > 1 else self.a.with_axis(0)
        b = self.b if len(self.b.shape) > 1 else self.b.with_axis(1)
        return _broadcast(a, self.batch + a.shape[-2:]), _broadcast(b, self.batch + b.shape[-2:])

    def like_result(self, layout: Layout, name: str) -> Layout:
        """An array that broadcasts to the result, as a stack."""
        if layout.shape != (result := self.result):
            checks.require_broadcast(layout, name, result, "the result's")
            layout = _broadcast(layout, result)
        if len(self.a.shape) == 1:
            layout = layout.with_axis(len(self.batch))
        return layout.with_axis(len(layout.shape)) if len(self.b.shape) == 1 else layout

    def scale(self, layout: Layout, name: str) -> Layout:
        """One value, or one for each row of a or column of b, as a stack."""
        *batch, m, n = self.stack
        of_a, given = name == "scale_a", layout.shape
        if len(given) == 1:
            layout = layout.with_axis(int(of_a))
        wanted = (*batch, m, 1) if of_a else (*batch, 1, n)
        if not checks.broadcasts(layout.shape, wanted):
            each = f"row of a, {m}" if of_a else f"column of b, {n}"
            advice = f"give one value, or one for each {each}"
            raise ArgumentError(f"{name} has the shape {given}; {advice}")
        return _broadcast(layout, self.stack)


def _broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    return layout.with_rank(len(shape)).broadcast_to(shape)
