"""Instances of kernel_src/gemm/tiled.hip, which runs on every platform."""

import math
import re
from dataclasses import replace

from ckjit.arrays.dtypes import FP8_TYPES, FP32, DType
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.instance import Instance, Rejection
from ckjit.core.matrix import Matrix
from ckjit.core.plan import PARTIALS, Launch, Plan
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.products.access import ACCESS_PATTERN, Access, access_of, access_suffix
from ckjit.products.epilogue import Epilogue
from ckjit.products.problem import SIGNATURE_PATTERN, GemmProblem, Signature
from ckjit.products.split import SPLIT_PATTERN, Split, split_suffix
from ckjit.products.types import multiplied_type
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.support.values import value_class
from ckjit.targets import MAX_BLOCK_THREADS, Dim3, Target, max_grid_x

FMA_WARP = (16, 16, 4)
"""The warp tile that stands for plain arithmetic."""
PIPELINES_WITH_STAGES = ("mem", "async")
SHORT_ROWS = 16
"""Of the short operand, in a tile of a kernel that streams the other."""

# By family of matrix instructions and bytes per element.
_MATRIX_WARPS: dict[tuple[str | None, int], tuple[Dim3, ...]] = {
    ("mfma", 1): ((16, 16, 64), (32, 32, 32)),
    ("mfma", 2): ((16, 16, 32), (16, 16, 16), (32, 32, 16), (32, 32, 8)),
    ("mfma", 4): ((16, 16, 16), (32, 32, 8)),
    ("mfma", 8): ((16, 16, 8),),
    ("wmma", 1): ((16, 16, 32),),
    ("wmma", 2): ((16, 16, 16),),
    ("mma", 1): ((16, 16, 32),),
    ("mma", 2): ((16, 16, 16),),
    ("mma", 4): ((16, 16, 8),),
    ("mma", 8): ((16, 16, 8),),
}
_CDNA4_FP8_WARP = (16, 16, 128)
_MAX_TILE = 512
_THIN_SIDE = 64
_MAX_ACCUMULATOR_BYTES = 1024
_ADDRESS_REGISTERS = 16
_TRIPLE = "[1-9][0-9]{0,3}x[1-9][0-9]{0,3}x[1-9][0-9]{0,3}"
_ID = (
    rf"gemm_tiled_{SIGNATURE_PATTERN}_(?P<tile>{_TRIPLE})_(?P<wave>{_TRIPLE})_(?P<warp>{_TRIPLE})"
    r"_(?P<pipeline>mem|async|compv3|compv4)(?P<stages>(?<![34])[0-9]|(?<=[34]))"
    rf"_(?P<scheduler>intrawave|interwave){ACCESS_PATTERN}{SPLIT_PATTERN}"
)


def matrix_warps(target: Target, signature: Signature) -> tuple[Dim3, ...]:
    """The warp tiles of the target's matrix cores for these types."""
    operand = multiplied_type(signature.a, signature.b, target)
    # NVIDIA has fp32 only by way of fp64, which on Hopper alone is faster than plain arithmetic.
    if target.platform == "cuda" and operand is FP32 and target.name != "sm_90":
        return ()
    deeper = (_CDNA4_FP8_WARP,) * (target.name == "gfx950" and operand in FP8_TYPES)
    return deeper + _MATRIX_WARPS.get((target.matrix_cores, operand.itemsize), ())


def direct_lanes(target: Target, operand: DType) -> tuple[int, int]:
    """Returns kGroups and kDepth, of kernel_src/arch/mma_direct.h."""
    depth = VECTOR_BYTES // operand.itemsize
    if target.name.startswith("gfx11"):
        return 1, 2 * depth
    return 2 if target.matrix_cores == "wmma" else 4, depth


def fastest_access(operand: Matrix) -> Access:
    """Offsets within a tile are 32-bit and unsigned when the loads are vectors."""
    if not (operand.has_contiguous_lines and 0 <= operand.pitch_bytes * _MAX_TILE < 2**32):
        return Access.ANY_STRIDES
    return Access.ALIGNED if operand.has_whole_vectors else Access.UNALIGNED


def loads_vectors(operand: Matrix) -> bool:
    return fastest_access(operand) is Access.ALIGNED


def is_bound_by_mfma(problem: GemmProblem, target: Target) -> bool:
    """A thinner product is bound by memory, and needs more blocks in flight than large tiles."""
    return target.matrix_cores == "mfma" and min(problem.m, problem.n) > _THIN_SIDE


@value_class
class TiledGemm(Instance[GemmProblem]):
    """A block computes `tile` with `wave` waves along m, n and k, in steps of `warp`."""

    op = "gemm"

    signature: Signature
    tile: Dim3
    wave: Dim3
    warp: Dim3
    pipeline: str = "compv4"
    scheduler: str = "intrawave"
    stages: int = 2
    """Tiles on their way in registers, in the mem pipeline; in async, shared buffers."""
    unaligned: str = ""
    """The operands whose contiguous lines may start and end anywhere."""
    strided: str = ""
    """The operands that are loaded element by element, and so may have any strides."""
    split_k: int | None = None
    """The blocks that share k. By default the shape decides."""

    @property
    def id(self) -> str:
        access, split = access_suffix(self.unaligned, self.strided), split_suffix(self.split_k)
        return f"gemm_tiled_{self.signature}_{self.shape_name}_{self.scheduler}{access}{split}"

    @classmethod
    def from_id(cls, id: str) -> "TiledGemm | None":
        parts = re.fullmatch(_ID, id)
        if not parts:
            return None
        tile, wave, warp = (_triple(parts[name]) for name in ("tile", "wave", "warp"))
        signature = Signature.parse(parts["types"], parts["layout"])
        order = parts["pipeline"], parts["scheduler"], int(parts["stages"] or cls.stages)
        slower = parts["unaligned"] or "", parts["strided"] or ""
        return cls(signature, tile, wave, warp, *order, *slower, int(parts["split_k"] or 0) or None)

    def access(self, name: str) -> Access:
        return access_of(name, self.unaligned, self.strided)

    def shared_type(self, target: Target) -> DType:
        a, b, *_ = self.signature
        return self.signature.sum if self.warp == FMA_WARP else multiplied_type(a, b, target)

    def shared_bytes(self, target: Target, products: int = 1) -> int:
        (m, n, k), (warp_m, warp_n, _) = self.tile, self.warp
        buffer = (m + products * n) * k * self.shared_type(target).itemsize
        buffers = {"compv4": 2, "async": self.stages}.get(self.pipeline, 1)
        staging = math.prod(self.wave) * warp_m * warp_n * self.signature.sum.itemsize
        return max(buffers * buffer, products * staging)

    def threads(self, target: Target) -> int:
        return math.prod(self.wave) * target.wave_size

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        # Loaded element by element, an operand can lie either way.
        signature = problem.signature
        if "a" in self.strided:
            signature = signature._replace(a_along_k=self.signature.a_along_k)
        if "b" in self.strided:
            signature = signature._replace(b_along_k=self.signature.b_along_k)
        if signature != self.signature:
            return f"the call's types and layouts are {problem.signature}"
        for name, operand in (("a", problem.a), ("b", problem.b)):
            if not self.access(name).covers(fastest_access(operand)):
                aligned = " of whole, aligned 16-byte vectors" * (name not in self.unaligned)
                return f"its {name} needs contiguous lines{aligned}"
        rejection = self.rejection(target, problem.products)
        return rejection.reason if rejection else Split.unsupported_reason(problem, self.split_k)

    def rejection(self, target: Target, products: int = 1) -> Rejection | None:
        """`products` is 2 for a call with a gate."""
        warps = (*matrix_warps(target, self.signature), FMA_WARP)
        (m, n, k), threads = self.tile, self.threads(target)
        if self.warp not in warps:
            reason = f"the warp tiles for this type are {', '.join(map(_spelled, warps))}"
            return Rejection("warp", "matrix instruction", reason)
        if self.wave[2] != 1 or min(self.wave) < 1 or threads > MAX_BLOCK_THREADS:
            reason = f"a block has one wave along k and at most {MAX_BLOCK_THREADS} threads"
            return Rejection("wave", "block size", reason)
        if self.pipeline != "mem" and self.scheduler != "intrawave":
            reason = "only the mem pipeline has the interwave scheduler"
            return Rejection("scheduler", "pipeline", reason)
        if not 2 <= self.stages <= 8:
            return Rejection(
                "stages", "pipeline", f"the {self.pipeline} pipeline has 2 to 8 stages"
            )
        sides = zip(self.tile, self.wave, self.warp, strict=True)
        if any(tile < 1 or tile % (wave * warp) for tile, wave, warp in sides):
            return Rejection("tile", "divisibility", "the tile must be a multiple of wave x warp")
        if k < 16 or k & (k - 1) or max(self.tile) > _MAX_TILE:
            reason = f"the tile's k must be a power of two from 16, and no side over {_MAX_TILE}"
            return Rejection("tile", "divisibility", reason)
        most, sums = _MAX_ACCUMULATOR_BYTES // self.signature.sum.itemsize, products * m * n
        if sums > most * threads:
            reason = f"a thread can hold {most} results, not {sums // threads}"
            return Rejection("tile", "registers", reason)
        if self.pipeline == "async" and (rejection := self.async_rejection(target)):
            return rejection
        if (needed := self.shared_bytes(target, products)) > target.shared_bytes:
            reason = f"it needs {needed} bytes of shared memory, of {target.shared_bytes}"
            return Rejection("tile", "shared memory", reason)
        return None

    def async_rejection(self, target: Target) -> Rejection | None:
        """Its copies neither convert, shift nor transpose, and every thread makes as many."""
        a, b, _, *along_k = self.signature
        (m, n, k), element = self.tile, self.shared_type(target)
        round_bytes = VECTOR_BYTES * self.threads(target)
        if not target.has_async_copies:
            reason = "only NVIDIA and gfx950 have the async pipeline"
        elif not a is b is element or self.unaligned or self.strided:
            reason = f"the async pipeline takes aligned operands of {element.name} with this warp"
        elif not all(along_k) and not self._transposes_reads(target):
            reason = "with this type and warp, the async pipeline takes only the layout rcr"
        elif math.gcd(m, n) * k * element.itemsize % round_bytes:
            reason = f"each operand's tile must be a multiple of {round_bytes} bytes, to be copied"
            return Rejection("tile", "divisibility", reason)
        else:
            return None
        return Rejection("pipeline", "pipeline", reason)

    def _transposes_reads(self, target: Target) -> bool:
        """kTransposesReads, of kernel_src/arch/mma.h."""
        itemsize = self.shared_type(target).itemsize
        lane_bytes = self.warp[0] * self.warp[2] * itemsize // target.wave_size
        return lane_bytes >= VECTOR_BYTES and itemsize in (
            (1, 2) if target.name == "gfx950" else (2,)
        )

    def spilling(self, target: Target, products: int = 1) -> Rejection | None:
        """From what a thread must hold at once. It is a floor: one that passes may still spill."""
        (m, n, k), (waves_m, waves_n, _), threads = self.tile, self.wave, self.threads(target)
        (a, b, *_), n = self.signature, products * n
        sums = m * n * self.signature.sum.itemsize // threads
        on_their_way = (m * a.itemsize + n * b.itemsize) * k // threads
        on_their_way *= {"mem": self.stages, "async": 0}.get(self.pipeline, 1)
        depth = k if self.pipeline == "compv3" else self.warp[2]
        # The async pipeline holds two steps of B at once.
        lines = m // waves_m + n // waves_n * (2 if self.pipeline == "async" else 1)
        fragments = lines * depth * self.shared_type(target).itemsize // target.wave_size
        needed = (sums + on_their_way + fragments) // 4 + _ADDRESS_REGISTERS
        if needed > (there := target.registers_per_thread(threads)):
            reason = f"a thread needs over {needed} registers, of {there}"
            return Rejection("tile", "registers", reason)
        return None

    def split(self, problem: GemmProblem, target: Target) -> Split:
        """Aims for one round of the blocks that a compute unit runs together, and no more."""
        tiles = max(1, math.prod(problem.tiles(self.tile)))
        if self.split_k or tiles >= target.compute_units:
            return Split.of(problem, self.split_k or 1, self.tile[2])
        is_alone = (
            is_bound_by_mfma(problem, target)
            or 2 * self.shared_bytes(target, problem.products) > target.shared_bytes
        )
        wanted = (1 if is_alone else 2) * target.compute_units // tiles
        return Split.of(problem, Split.worthwhile(problem, wanted), self.tile[2])

    def fills_chip(self, problem: GemmProblem, target: Target) -> bool:
        blocks = math.prod(problem.tiles(self.tile)) * self.split(problem, target).count
        return blocks >= target.compute_units

    @property
    def shape_name(self) -> str:
        """For an id: its tile, waves, warp and pipeline."""
        shapes = "_".join(_spelled(shape) for shape in (self.tile, self.wave, self.warp))
        return f"{shapes}_{self.pipeline}" + str(self.stages) * (
            self.pipeline in PIPELINES_WITH_STAGES
        )

    def parameters(self, target: Target) -> dict[str, str]:
        """Returns those of a BlockProduct's Config, but for the operands."""
        tile, wave, warp = (_spelled(it, ", ") for it in (self.tile, self.wave, self.warp))
        pipelines = {
            "mem": f"Mem<{self.stages}, {self.scheduler.title()}>",
            "compv3": "CompV3",
            "compv4": "CompV4",
            "async": f"Async<{self.stages}>",
        }
        kind = "Fma" if self.warp == FMA_WARP else "Matrix"
        mma = f"{kind}Mma<{self.shared_type(target).cpp}, {warp}>"
        return {"MMA": mma, "TILE": tile, "WAVES": wave, "PIPELINE": pipelines[self.pipeline]}

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        a, b = problem.a, problem.b
        threads, split = self.threads(target), self.split(problem, target)
        tiles = problem.tiles(self.tile)
        grid = grid_for(math.prod(tiles), split.count, threads)
        arrays = a.struct, b.struct, Epilogue(problem).struct, PARTIALS
        sizes = problem.m, problem.n, problem.k, split.depth, split.pitch, *tiles
        arguments = (*arrays, *sizes, problem.c_takes_vectors)
        # Elsewhere the kernel's shared memory is static.
        dynamic_bytes = self.shared_bytes(target, problem.products) * (target.platform == "cuda")
        kernel = _kernel(replace(self, split_k=None), Epilogue(problem), target)
        launch = Launch(kernel, grid, threads, arguments, dynamic_bytes, Start.EARLY)
        return split.plan(problem, launch)


def grid_for(tiles: int, splits: int, threads: int) -> Dim3:
    """Returns that of a GridScheduler, of kernel_src/tile/scheduler.h."""
    layers = max(1, ceil_div(tiles, max_grid_x(threads)))
    return ceil_div(tiles, layers), splits, layers


def _kernel(instance: TiledGemm, epilogue: Epilogue, target: Target) -> Kernel:
    signature = instance.signature
    return built_in_kernel(
        "gemm/tiled.hip",
        instance.id + epilogue.suffix,
        A_TYPE=signature.a,
        B_TYPE=signature.b,
        EPILOGUE_DEFINITION=epilogue.definition,
        **instance.parameters(target),
        A_ALONG_K=signature.a_along_k,
        B_ALONG_K=signature.b_along_k,
        A_ACCESS=instance.access("a").value,
        B_ACCESS=instance.access("b").value,
        PRODUCTS=epilogue.problem.products,
        SHARED_BYTES=instance.shared_bytes(target, epilogue.problem.products),
    )


def _spelled(shape: Dim3, separator: str = "x") -> str:
    return separator.join(map(str, shape))


def _triple(text: str) -> Dim3:
    m, n, k = map(int, text.split("x"))
    return m, n, k
