"""GEMM, reduction and normalisation kernels for AMD and NVIDIA GPUs, compiled on first use."""

from typing import TYPE_CHECKING

from ckjit.lazy import lazy_names, without_collecting

with without_collecting():
    from ckjit import cache
    from ckjit.arrays.creation import empty, from_dlpack, tensor
    from ckjit.arrays.tensor import Tensor
    from ckjit.dispatch.operation import Instance
    from ckjit.errors import CacheError, CacheMiss, CompileError, DeviceError, Error
    from ckjit.jit.template import Kernel, Template
    from ckjit.manifest.recording import record
    from ckjit.ops.gemm import gemm
    from ckjit.runtime.stream import Stream, release_memory, synchronize
    from ckjit.version import __version__

if TYPE_CHECKING:
    from ckjit import torch as torch
    from ckjit.deploy.warming import warm
    from ckjit.dispatch.benchmarking import Timing, benchmark
    from ckjit.dispatch.catalogue import instances
    from ckjit.dispatch.declarations import ANY, ANY_INT, Algorithm, Signature
    from ckjit.dispatch.dispatcher import Dispatcher
    from ckjit.dispatch.kernel_set import KernelSet
    from ckjit.dispatch.registry import Registry
    from ckjit.dispatch.timing import StreamConfig
    from ckjit.dispatch.tuning import tune
    from ckjit.ops.batchnorm import batchnorm, batchnorm_backward
    from ckjit.ops.layernorm import layernorm, rmsnorm
    from ckjit.ops.reduce import reduce
else:
    __getattr__, __dir__ = lazy_names(
        globals(),
        {
            "ckjit.deploy.warming": ("warm",),
            "ckjit.dispatch.benchmarking": ("Timing", "benchmark"),
            "ckjit.dispatch.catalogue": ("instances",),
            "ckjit.dispatch.declarations": ("ANY", "ANY_INT", "Algorithm", "Signature"),
            "ckjit.dispatch.dispatcher": ("Dispatcher",),
            "ckjit.dispatch.kernel_set": ("KernelSet",),
            "ckjit.dispatch.registry": ("Registry",),
            "ckjit.dispatch.timing": ("StreamConfig",),
            "ckjit.dispatch.tuning": ("tune",),
            "ckjit.ops.batchnorm": ("batchnorm", "batchnorm_backward"),
            "ckjit.ops.layernorm": ("layernorm", "rmsnorm"),
            "ckjit.ops.reduce": ("reduce",),
        },
        submodules=("torch",),
    )

__all__ = [
    "ANY",
    "ANY_INT",
    "Algorithm",
    "CacheError",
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
    "StreamConfig",
    "Template",
    "Tensor",
    "Timing",
    "__version__",
    "batchnorm",
    "batchnorm_backward",
    "benchmark",
    "cache",
    "empty",
    "from_dlpack",
    "gemm",
    "instances",
    "layernorm",
    "record",
    "reduce",
    "release_memory",
    "rmsnorm",
    "synchronize",
    "tensor",
    "tune",
    "warm",
]
