"""ckjit's operations as PyTorch's custom ops, for autograd and torch.compile.

They take the arguments of their namesakes, but return new tensors on the current stream: there is
no `out`, `beta`, `residual_out` or `stream`.
"""

from ckjit.torch.batch_norms import batchnorm, batchnorm_backward
from ckjit.torch.products import gemm
from ckjit.torch.reductions import reduce
from ckjit.torch.row_norms import layernorm, rmsnorm

__all__ = ["batchnorm", "batchnorm_backward", "gemm", "layernorm", "reduce", "rmsnorm"]
