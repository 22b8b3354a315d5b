"""Which tensors a drop-in module gives to ckjit. All others go to the module that it replaces."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from ckjit.torch.sharding import DISTRIBUTED_TYPES

_TYPES = (torch.Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor, *DISTRIBUTED_TYPES)
FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


def takes(x: Any, *others: Any) -> bool:
    """Whether they are dense floats on one of ckjit's devices. Any but the first may be None."""
    if not (_is_dense(x) and (x.is_cuda or x.is_cpu or x.is_meta)):
        return False
    for each in others:
        if each is not None and not (_is_dense(each) and each.device == x.device):
            return False
    return torch.compiler.is_dynamo_compiling() or not (
        torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    )


def have_type(dtypes: tuple[Any, ...], *tensors: Any) -> bool:
    return all(each is None or each.dtype in dtypes for each in tensors)


def needs_gradient(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in tensors)


def _is_dense(tensor: Any) -> bool:
    is_float = type(tensor) in _TYPES and tensor.dtype in FLOATS
    return is_float and tensor.layout == torch.strided and not tensor.is_nested
