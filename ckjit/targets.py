"""Facts about each architecture."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from ckjit.errors import ArgumentError, ArgumentTypeError

KIB, MIB = 2**10, 2**20
MAX_BLOCK_THREADS = 1024
MAX_GRID_YZ = 65_535
Dim3 = tuple[int, int, int]


class Target(NamedTuple):
    """An architecture. Kernels are chosen from these facts alone, never from a particular card."""

    name: str
    platform: str
    wave_size: int
    shared_bytes: int
    compute_units: int
    """Of the architecture's usual card."""
    cache_bytes: int
    """The last cache before memory, on that card."""
    matrix_cores: str | None = None
    """The family of matrix instructions: mfma, wmma or mma."""

    @property
    def fp8_flavour(self) -> str | None:
        """That of its matrix instructions, fnuz or ocp, if they take fp8."""
        if self.platform == "cuda":
            return "ocp" if int(self.name.removeprefix("sm_")) >= 89 else None
        if self.name.startswith("gfx94"):
            return "fnuz"
        return "ocp" if self.name == "gfx950" or self.name.startswith("gfx120") else None

    @property
    def has_vector_loops(self) -> bool:
        """Whether it has kernels of its own, whose blocks are one thread each."""
        return self.platform == "cpu"

    @property
    def has_async_copies(self) -> bool:
        """Whether it copies 16 bytes a lane from global to shared memory, past the registers."""
        return self.platform == "cuda" or self.name == "gfx950"

    def registers_per_thread(self, block_threads: int) -> int:
        """Of 32 bits, when one block has a compute unit to itself. The cpu has no such limit."""
        waves_per_simd = -(-block_threads // (4 * self.wave_size))
        if self.platform == "cuda":
            return min(255, 512 // waves_per_simd)
        if self.matrix_cores == "mfma":
            return 512 // waves_per_simd
        return min(256, 1024 // waves_per_simd) if self.platform == "hip" else 2**16

    def can_cache(self, result_bytes: int) -> bool:
        """Whether a result can stay in the cache while its inputs stream through."""
        return result_bytes <= self.cache_bytes * 2 // 3


_CDNA3 = Target("gfx942", "hip", 64, 64 * KIB, 304, 256 * MIB, "mfma")
_RDNA3 = Target("gfx1100", "hip", 32, 64 * KIB, 96, 96 * MIB, "wmma")
_RDNA4 = Target("gfx1201", "hip", 32, 64 * KIB, 64, 64 * MIB, "wmma")
_TARGETS = {
    target.name: target
    for target in (
        Target("cpu", "cpu", 32, 256 * KIB, 4, 8 * MIB),
        Target("gfx90a", "hip", 64, 64 * KIB, 104, 8 * MIB, "mfma"),
        _CDNA3,
        _CDNA3._replace(name="gfx940"),
        _CDNA3._replace(name="gfx941"),
        Target("gfx950", "hip", 64, 160 * KIB, 256, 256 * MIB, "mfma"),
        _RDNA3,
        _RDNA4,
        Target("sm_80", "cuda", 32, 163 * KIB, 108, 40 * MIB, "mma"),
        Target("sm_90", "cuda", 32, 227 * KIB, 132, 50 * MIB, "mma"),
        Target("sm_100", "cuda", 32, 227 * KIB, 148, 126 * MIB, "mma"),
    )
}
LISTED_TARGETS = tuple(_TARGETS.values())
_AMD_TARGET_ID = re.compile(r"(gfx[0-9]{1,2}[0-9a-f]{2})(:[a-z]+[+-])*")
_NVIDIA_ARCH = re.compile(r"sm_?([0-9]{2,3})[af]?")


def find_target(arch: str) -> Target:
    """The facts for a name such as gfx942, gfx942:sramecc+:xnack-, sm_90 or cpu."""
    if not isinstance(arch, str):
        raise ArgumentTypeError(f"arch is {arch!r}; give a name such as 'gfx942'")
    return _find_target(arch.strip().lower())


def targets_of(arch: Any) -> list[Target]:
    """From None, a name, several with commas between, or a list."""
    if arch is None:
        return []
    given = [arch] if isinstance(arch, str) or not isinstance(arch, Iterable) else arch
    split = [it for each in given for it in (each.split(",") if isinstance(each, str) else [each])]
    return list(dict.fromkeys(map(find_target, split)))


@lru_cache(maxsize=256)
def _find_target(arch: str) -> Target:
    if arch in _TARGETS:
        return _TARGETS[arch]
    # Code built for the bare name loads under any of its features.
    if amd := _AMD_TARGET_ID.fullmatch(arch):
        return _TARGETS.get(amd[1]) or _unlisted_amd(amd[1])
    if nvidia := _NVIDIA_ARCH.fullmatch(arch):
        name = f"sm_{nvidia[1]}"
        if int(nvidia[1]) < 80:
            raise ArgumentError(f"arch {name} is too old; ckjit needs sm_80 or later")
        return _TARGETS.get(name) or Target(name, "cuda", 32, 99 * KIB, 80, 32 * MIB, "mma")
    raise ArgumentError(f"arch is {arch!r}; use a name such as gfx942, sm_90 or cpu")


def _unlisted_amd(name: str) -> Target:
    generation = int(name[3:-2])
    if generation == 11:
        return _RDNA3._replace(name=name)
    if name.startswith("gfx120"):
        return _RDNA4._replace(name=name)
    return Target(name, "hip", 64 if generation < 10 else 32, 64 * KIB, 60, 8 * MIB)


def max_grid_x(block_threads: int) -> int:
    """The limit that holds everywhere: AMD counts a grid's threads in 32 bits."""
    return min(2**31 - 1, (2**32 - 1) // block_threads)
