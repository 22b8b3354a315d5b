"""What ckjit.torch does under torch.autocast."""

from collections.abc import Sequence
from typing import Any

import torch

from ckjit.support.notices import warn_once

is_on = torch._C._is_any_autocast_enabled


def narrowed(*arrays: Any) -> Sequence[Any]:
    """Returns them as autocast hands them to a matrix product."""
    for first in arrays:
        if isinstance(first, torch.Tensor):
            if not is_on_for(first):
                break
            dtype = torch.get_autocast_dtype("cuda" if first.is_cuda else "cpu")
            return [each.to(dtype) if _is_eligible(each) else each for each in arrays]
    return arrays


def widened_type(data: Any, on_cpu_too: bool = False) -> Any:
    """Returns fp32 where autocast would run a softmax or a norm in it, and otherwise None."""
    widens = _is_eligible(data) and (on_cpu_too or data.is_cuda) and is_on_for(data)
    return torch.float32 if widens else None


def warn_if_wide(op: str, *operands: Any) -> None:
    if any(getattr(each, "dtype", None) == torch.float32 and is_on_for(each) for each in operands):
        warn_once(
            f"ckjit.torch.{op} keeps fp32 under autocast, which is several times slower; "
            "use ckjit.torch.linear, or convert its operands"
        )


def is_on_for(tensor: Any) -> bool:
    return bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def _is_eligible(tensor: Any) -> bool:
    is_float = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
    return is_float and tensor.dtype != torch.float64 and tensor.itemsize > 1
