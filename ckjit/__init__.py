"""GEMM, reduction and normalisation kernels for AMD and NVIDIA GPUs, compiled on first use."""

from ckjit import cache
from ckjit.arrays.creation import empty, from_dlpack, tensor
from ckjit.arrays.tensor import Tensor
from ckjit.dispatch.catalogue import instances
from ckjit.dispatch.declarations import ANY, ANY_INT, Algorithm, Signature
from ckjit.dispatch.dispatcher import Dispatcher
from ckjit.dispatch.kernel_set import KernelSet
from ckjit.dispatch.operation import Instance
from ckjit.dispatch.registry import Registry
from ckjit.errors import CacheMiss, CompileError, DeviceError, Error
from ckjit.jit.template import Kernel, Template
from ckjit.ops.batchnorm import batchnorm, batchnorm_backward
from ckjit.ops.catalogue import offer_operations as _offer_operations
from ckjit.ops.gemm import gemm
from ckjit.ops.layernorm import layernorm, rmsnorm
from ckjit.ops.reduce import reduce
from ckjit.runtime.stream import Stream, release_memory, synchronize
from ckjit.version import __version__

_offer_operations()

__all__ = [
    "ANY",
    "ANY_INT",
    "Algorithm",
    "CacheMiss",
    "CompileError",
    "DeviceError",
    "Dispatcher",
    "Error",
    "Instance",
    "Kernel",
    "KernelSet",
    "Registry",
    "Signature",
    "Stream",
    "Template",
    "Tensor",
    "__version__",
    "batchnorm",
    "batchnorm_backward",
    "cache",
    "empty",
    "from_dlpack",
    "gemm",
    "instances",
    "layernorm",
    "reduce",
    "release_memory",
    "rmsnorm",
    "synchronize",
    "tensor",
]
