"""Tells PyTorch's FlopCounterMode what an op's products take."""

from functools import partial
from typing import Any

from torch.utils.flop_counter import register_flop_formula

from ckjit.core.operation import Operation
from ckjit.core.spec import Spec
from ckjit.targets import find_target
from ckjit.torch.custom_op import CustomOp


def register_flops(custom: CustomOp) -> None:
    """Like PyTorch's own, an op with no product counts nothing."""
    if type(custom.operation).flops is not Operation.flops:
        register_flop_formula(custom.op.overloadpacket, get_raw=True)(partial(_count, custom))


def _count(custom: CustomOp, *values: Any, out_val: Any = None) -> int:
    request, _ = custom.described(values)
    layouts = {
        name: it._replace(shape=_numbers(it.shape), strides=_numbers(it.strides))
        for name, it in request.arrays.items()
    }
    spec = Spec.of(request._replace(arrays=layouts), find_target("cpu"))
    return custom.operation.flops(spec.problem) or 0


def _numbers(sizes: Any) -> tuple[int, ...]:
    """A symbol gives the value that it was traced with, and stays a symbol in the graph."""
    return tuple(each if isinstance(each, int) else each.node.hint or 0 for each in sizes)
