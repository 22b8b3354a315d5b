"""Instances of kernel_src/gemm/skinny.hip, for products with a short side."""

import math
import re
from dataclasses import replace

from ckjit.arrays.dtypes import FP8_TYPES
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.instance import Instance
from ckjit.core.matrix import Matrix
from ckjit.core.plan import PARTIALS, Launch, Plan
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.products.access import ACCESS_PATTERN, Access, access_of, access_suffix, slower_operands
from ckjit.products.epilogue import Epilogue
from ckjit.products.problem import SIGNATURE_PATTERN, GemmProblem, Signature
from ckjit.products.split import SPLIT_PATTERN, Split, split_suffix
from ckjit.products.tiled import SHORT_ROWS, direct_lanes, matrix_warps
from ckjit.products.types import multiplied_type
from ckjit.runtime.device import Start
from ckjit.support.values import value_class
from ckjit.targets import Dim3, Target, max_grid_x

_MAX_K = 2**30
_RESIDENT_WAVES = {"cuda": 16, "hip": 32}
_ID = (
    rf"gemm_skinny_{SIGNATURE_PATTERN}_long-(?P<long>[ab])_rows(?P<rows>16|32)"
    rf"_waves(?P<waves>[1248])_steps(?P<steps>[124]){ACCESS_PATTERN}{SPLIT_PATTERN}"
)


def fastest_access(operand: Matrix) -> Access:
    if operand.step != 1 or not operand.lies_as_its_gate:
        return Access.ANY_STRIDES
    return Access.ALIGNED if operand.along_rows and operand.has_aligned_lines else Access.UNALIGNED


@value_class
class SkinnyGemm(Instance[GemmProblem]):
    """A block's `waves` share the k of one small tile, each with `steps` loads a row in flight."""

    op = "gemm"

    signature: Signature
    long: str
    """The operand that streams, a or b."""
    rows: int
    """Of that operand in a tile, beside 16 of the other."""
    waves: int
    steps: int
    unaligned: str = ""
    strided: str = ""
    split_k: int | None = None
    """The blocks that share k. By default the shape decides."""

    @property
    def id(self) -> str:
        return (
            f"gemm_skinny_{self.signature}_long-{self.long}_rows{self.rows}"
            f"_waves{self.waves}_steps{self.steps}{access_suffix(self.unaligned, self.strided)}"
            + split_suffix(self.split_k)
        )

    @classmethod
    def from_id(cls, id: str) -> "SkinnyGemm | None":
        parts = re.fullmatch(_ID, id)
        if not parts:
            return None
        rows, waves, steps = (int(parts[name]) for name in ("rows", "waves", "steps"))
        signature = Signature.parse(parts["types"], parts["layout"])
        slower = parts["unaligned"] or "", parts["strided"] or ""
        split_k = int(parts["split_k"] or 0) or None
        return cls(signature, parts["long"], rows, waves, steps, *slower, split_k)

    def access(self, name: str) -> Access:
        return access_of(name, self.unaligned, self.strided)

    def stretch(self, target: Target) -> int:
        """Of k, that a wave has in flight."""
        a, b, *_ = self.signature
        lanes, depth = direct_lanes(target, multiplied_type(a, b, target))
        return self.steps * lanes * max(depth, VECTOR_BYTES // min(a.itemsize, b.itemsize))

    def tile(self, target: Target) -> Dim3:
        m, n = (self.rows, SHORT_ROWS) if self.long == "a" else (SHORT_ROWS, self.rows)
        return m, n, self.waves * self.stretch(target)

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        if problem.signature != self.signature:
            return f"the call's types and layouts are {problem.signature}"
        if not matrix_warps(target, self.signature):
            return "it needs matrix cores for these types"
        if problem.b.gate and self.long != "b":
            return "a gate streams only beside a long b"
        for name, operand in (("a", problem.a), ("b", problem.b)):
            if not self.access(name).covers(fastest_access(operand)):
                aligned = ", aligned to 16 bytes" * (self.access(name) is Access.ALIGNED)
                return f"its {name} needs contiguous lines along k{aligned}"
        if not 0 < problem.k <= _MAX_K:
            return "k must be from 1 to 2^30"
        if math.prod(problem.tiles(self.tile(target))) > max_grid_x(self.waves * target.wave_size):
            return "the result has more tiles than a grid has blocks"
        return Split.unsupported_reason(problem, self.split_k)

    def split(self, problem: GemmProblem, target: Target) -> Split:
        tile = self.tile(target)
        return Split.of(
            problem, self.split_k or Split.for_streaming(problem, tile, target), tile[2]
        )

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        tiles, split = problem.tiles(self.tile(target)), self.split(problem, target)
        sides = [(problem.a.struct, tiles[0]), (problem.b.struct, tiles[1])]
        (few, short_tiles), (many, long_tiles) = reversed(sides) if self.long == "a" else sides
        arguments = (
            *(few, many, Epilogue(problem).struct, PARTIALS, problem.m, problem.n, problem.k),
            *(split.depth, split.pitch, short_tiles, long_tiles, problem.batches),
        )
        kernel = _kernel(replace(self, split_k=None), Epilogue(problem), target)
        grid, threads = (math.prod(tiles), split.count, 1), self.waves * target.wave_size
        return split.plan(problem, Launch(kernel, grid, threads, arguments, start=Start.EARLY))


def skinny_instances(problem: GemmProblem, target: Target) -> list[SkinnyGemm]:
    """The fastest first. Few tiles need all of k at once; many need light blocks."""
    unaligned, strided = slower_operands(problem, fastest_access)
    a, b = problem.a.dtype, problem.b.dtype
    # Widening two fp8 operands, besides gathering them, takes more registers than there are.
    is_widened_fp8 = a in FP8_TYPES and b in FP8_TYPES and multiplied_type(a, b, target) is not a
    if not matrix_warps(target, problem.signature) or (is_widened_fp8 and (unaligned or strided)):
        return []
    long = "a" if problem.m > problem.n else "b"
    shapes = ((16, 8, 4), (16, 4, 4), (16, 8, 2), (32, 8, 1), (32, 4, 1))
    *deep, few, some, many = (
        SkinnyGemm(problem.signature, long, *shape, unaligned, strided) for shape in shapes
    )
    per_unit = math.prod(problem.tiles(few.tile(target))) / target.compute_units
    # Four steps fit in the registers only as they are loaded, and for one product.
    if unaligned or strided or a is not b or problem.b.gate:
        deep = []
    if deep and problem.k >= deep[0].tile(target)[2] and per_unit >= 0.5:
        # The last blocks to run must still keep enough loads in flight.
        resident = _RESIDENT_WAVES[target.platform]
        best = max(deep, key=lambda each: per_unit * each.waves / resident % 1 or 1)
    elif problem.k <= many.tile(target)[2] or per_unit >= 4:
        best = many
    else:
        # With a gate a block streams twice its rows already, and larger ones would need a split.
        best = few if per_unit <= problem.products else some
    listed = dict.fromkeys([best, *deep, few, some, many])
    return [each for each in listed if each.unsupported_reason(problem, target) is None]


def _kernel(instance: SkinnyGemm, epilogue: Epilogue, target: Target) -> Kernel:
    signature = instance.signature
    short, long = ("b", "a") if instance.long == "a" else ("a", "b")
    return built_in_kernel(
        "gemm/skinny.hip",
        instance.id + epilogue.suffix,
        SHORT_TYPE=getattr(signature, short),
        LONG_TYPE=getattr(signature, long),
        OPERAND_TYPE=multiplied_type(signature.a, signature.b, target),
        EPILOGUE_DEFINITION=epilogue.definition,
        A_IS_LONG=long == "a",
        PRODUCTS=epilogue.problem.products,
        LONG_ROWS=instance.rows,
        WAVES=instance.waves,
        STEPS=instance.steps,
        STRETCH=instance.stretch(target),
        SHORT_ACCESS=instance.access(short).value,
        LONG_ACCESS=instance.access(long).value,
    )
