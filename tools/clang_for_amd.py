"""Builds AMD code with a plain clang, for architectures newer than the hiprtc at hand."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from ckjit.errors import CompileError
from ckjit.jit import compilers

CLANG = "clang-22"
NEEDS_CLANG = ("gfx950",)

_OPTIONS = ["--offload-device-only", "--no-gpu-bundle-output", "-nogpulib", "-nogpuinc"]
# As much of hiprtc's built-in header as kernel_src uses.
_HIP_LANGUAGE = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads))) \\
  __VA_OPT__(__attribute__((amdgpu_waves_per_eu(__VA_ARGS__))))
struct HipIndex { unsigned x, y, z; };
#define HIP_INDEX(name) HipIndex{name##_x(), name##_y(), name##_z()}
#define threadIdx HIP_INDEX(__builtin_amdgcn_workitem_id)
#define blockIdx HIP_INDEX(__builtin_amdgcn_workgroup_id)
#define blockDim HIP_INDEX(__builtin_amdgcn_workgroup_size)
#define gridDim (*(const HipIndex*)__builtin_amdgcn_implicitarg_ptr())
#define sqrtf __builtin_sqrtf
#define sqrt __builtin_sqrt
#define rintf __builtin_rintf
#define rint __builtin_rint
#define fmaf __builtin_fmaf
#define logf __builtin_logf
#define fabsf __builtin_fabsf
#define fabs __builtin_fabs
#define fmaxf __builtin_fmaxf
#define fmax __builtin_fmax
// These are in ROCm's device library, so a kernel that calls one does not link.
__device__ double exp(double), log(double), erfc(double), tanh(double);
__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
"""


class Clang(compilers.Compiler):
    def __init__(self) -> None:
        program = shutil.which(CLANG)
        if not program:
            raise CompileError(f"{CLANG} is not installed")
        super().__init__([Path(program).resolve(), Path(__file__)])

    def _prepare(
        self, source: str, headers: dict[str, str], flags: list[str], folder: Path
    ) -> tuple[list[str], str]:
        whole = _HIP_LANGUAGE + source
        return [
            CLANG,
            *_OPTIONS,
            *compilers.file_arguments(whole, headers, flags, folder, "hip"),
        ], ""


@contextmanager
def compiler_for(arch: str, always: bool = False) -> Iterator[None]:
    """Within it, ckjit compiles for `arch` with clang if it must, or `always`."""
    if always or arch in NEEDS_CLANG:
        with mock.patch.object(compilers, "find_compiler", return_value=Clang()):
            yield
    else:
        yield
