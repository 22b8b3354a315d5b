"""GEMM, attention, reduction and norm kernels for AMD and NVIDIA GPUs, compiled on first use."""

from typing import TYPE_CHECKING

from ckjit.support.lazy import lazy_names, without_collecting

with without_collecting():
    from ckjit import cache, settings
    from ckjit.arrays.creation import empty, from_dlpack, tensor
    from ckjit.arrays.quantized import Quantized
    from ckjit.arrays.tensor import Tensor
    from ckjit.core.instance import Instance
    from ckjit.errors import CacheError, CacheMiss, CompileError, DeviceError, Error
    from ckjit.jit.template import Kernel, Template
    from ckjit.ops import FOLDERS, OPERATIONS
    from ckjit.ops.gemm import gemm
    from ckjit.runtime.stream import Stream, release_memory, synchronize
    from ckjit.storage.recording import record
    from ckjit.version import __version__

    if settings.names_a_compile_mode():
        from ckjit.launch.interim import import_ahead

        import_ahead(vars(gemm)["operation"])

if TYPE_CHECKING:
    from ckjit import torch as torch
    from ckjit.deploy.tuning import tune_manifest
    from ckjit.deploy.warming import warm
    from ckjit.kernel_sets.dispatcher import Dispatcher
    from ckjit.kernel_sets.fields import ANY, ANY_INT, Algorithm, Signature
    from ckjit.kernel_sets.kernel_set import KernelSet
    from ckjit.kernel_sets.registry import Registry
    from ckjit.ops.attention import attention as attention
    from ckjit.ops.attention import attention_backward as attention_backward
    from ckjit.ops.batchnorm import batchnorm as batchnorm
    from ckjit.ops.batchnorm import batchnorm_backward as batchnorm_backward
    from ckjit.ops.catalogue import instances
    from ckjit.ops.cross_entropy import cross_entropy as cross_entropy
    from ckjit.ops.cross_entropy import cross_entropy_backward as cross_entropy_backward
    from ckjit.ops.elementwise import elementwise as elementwise
    from ckjit.ops.grouped_gemm import grouped_gemm as grouped_gemm
    from ckjit.ops.groupnorm import groupnorm as groupnorm
    from ckjit.ops.groupnorm import groupnorm_backward as groupnorm_backward
    from ckjit.ops.layernorm import layernorm as layernorm
    from ckjit.ops.layernorm import layernorm_backward as layernorm_backward
    from ckjit.ops.layernorm import rmsnorm as rmsnorm
    from ckjit.ops.layernorm import rmsnorm_backward as rmsnorm_backward
    from ckjit.ops.moe import moe as moe
    from ckjit.ops.quantize import dequantize as dequantize
    from ckjit.ops.quantize import quantize as quantize
    from ckjit.ops.reduce import reduce as reduce
    from ckjit.ops.rope import rope as rope
    from ckjit.ops.softmax import softmax as softmax
    from ckjit.ops.softmax import softmax_backward as softmax_backward
    from ckjit.tuning.benchmarking import Timing, benchmark
    from ckjit.tuning.templates import autotune
    from ckjit.tuning.timing import StreamConfig
    from ckjit.tuning.tuner import tune
else:
    _LAZY = {
        "deploy.tuning": "tune_manifest",
        "deploy.warming": "warm",
        "kernel_sets.dispatcher": "Dispatcher",
        "kernel_sets.fields": "ANY ANY_INT Algorithm Signature",
        "kernel_sets.kernel_set": "KernelSet",
        "kernel_sets.registry": "Registry",
        "ops.catalogue": "instances",
        "tuning.benchmarking": "Timing benchmark",
        "tuning.templates": "autotune",
        "tuning.timing": "StreamConfig",
        "tuning.tuner": "tune",
    } | {f"ops.{folder}": names for folder, names in OPERATIONS.items()}
    __getattr__, __dir__ = lazy_names(globals(), _LAZY, submodules=("torch",))

__all__ = ["Instance", "Stream", "Tensor", "empty", "from_dlpack", "gemm", "tensor", "__version__"]
__all__ += ["CacheError", "CacheMiss", "CompileError", "DeviceError", "Error", "Kernel", "Template"]
__all__ += ["ANY", "ANY_INT", "Algorithm", "Dispatcher", "KernelSet", "Registry", "Signature"]
__all__ += ["StreamConfig", "Timing", "benchmark", "instances", "tune", "tune_manifest", "autotune"]
__all__ += ["Quantized", "cache", "record", "warm", "release_memory", "synchronize"]
__all__ += [name for name in FOLDERS if name not in __all__]
