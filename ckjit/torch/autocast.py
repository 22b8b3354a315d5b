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
            if not _is_on_for(first):
                break
            dtype = torch.get_autocast_dtype("cuda" if first.is_cuda else "cpu")
            return [each.to(dtype) if _is_eligible(each) else each for each in arrays]
    return arrays


def widened_type(data: Any) -> Any:
    """Returns fp32 where autocast would run a softmax in it, and otherwise None."""
    return torch.float32 if _is_eligible(data) and data.is_cuda and _is_on_for(data) else None


def warn_if_wide(op: str, *operands: Any) -> None:
    if any(getattr(each, "dtype", None) == torch.float32 and _is_on_for(each) for each in operands):
        warn_once(
            f"ckjit.torch.{op} keeps fp32 under autocast, which is several times slower; "
            "use ckjit.torch.linear, or convert its operands"
        )


def _is_on_for(tensor: Any) -> bool:
    return bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def _is_eligible(tensor: Any) -> bool:
    is_float = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
    return is_float and tensor.dtype != torch.float64 and tensor.itemsize > 1
