"""An operation's gradient, which ckjit.torch hands to autograd."""

from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, cast

from ckjit.core.operation import Operation, part_of

Gradients = dict[str, Any]
"""PyTorch's tensors, by the names of the arguments."""
Saved = tuple[Sequence[Any], Any]
"""Tensors, each of which may be None, and whatever else."""


class Gradient:
    """The default has none."""

    covers: ClassVar[str] = ""
    """The arguments and calls that have one, for messages and docs."""
    statistics_switch: ClassVar[str | None] = None
    """A parameter that adds results which `save` needs. The op turns it on wherever it can."""

    def __init__(self, operation: Operation[Any]) -> None:
        self.operation = operation

    def has_statistics(self, arguments: Mapping[str, Any]) -> bool:
        return True

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        """Returns what `backward` needs of the call and its results, or None if it has none."""
        return None

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        """Returns the gradients of the arrays in `needs`, given that of the first result.

        `ops` has the functions of ckjit.torch.
        """
        return {}

    def backward_of_outputs(
        self, ops: Any, saved: Saved, needs: Collection[str], gradients: Sequence[Any]
    ) -> Gradients:
        """The same, given also those of the outputs that were made. Any of them may be None."""
        return self.backward(ops, saved, needs, gradients[0])


def summed_to(ops: Any, gradient: Any, shape: Sequence[int], dtype: Any) -> Any:
    """Returns the sum over the axes along which an array of `shape` was broadcast."""
    whole = gradient.shape
    sizes = (1,) * (len(whole) - len(shape)) + tuple(shape)
    if summed := tuple(axis for axis, size in enumerate(sizes) if size != whole[axis]):
        gradient = ops.reduce(gradient, "sum", summed, dtype=dtype)
    return gradient if gradient.shape == tuple(shape) else gradient.reshape(shape)


def gradient_of(operation: Operation[Any]) -> Gradient:
    return cast(Gradient, part_of(operation, "gradient", Gradient))
