"""The kernels of kernel_src/products, each set up for a Product."""

import math
from abc import ABC, abstractmethod
from functools import reduce
from operator import add
from typing import Any, ClassVar

from ckjit.core.plan import ALPHA, PARTIALS, Launch, Plan
from ckjit.jit.template import shared_kernel
from ckjit.products.access import Access, access_suffix
from ckjit.products.epilogue import Epilogue
from ckjit.products.groups import A_ROWS, SPANS, most_tiles
from ckjit.products.product import Product
from ckjit.products.reading import ANY_DEPTH, Reading, is_halved
from ckjit.products.split import Split
from ckjit.products.tiled import TiledGemm, grid_for
from ckjit.runtime.device import Start
from ckjit.support.values import value_class
from ckjit.targets import Dim3, Target

# An int32 holds the sum of fewer products of int8.
_INT8_DEPTH = 2**17
_SCALING_WORDS = {"kAtEnd": "once", "kEachBlock": "blocks", "kInWeights": "weights"}


class ProductKernel(ABC):
    algorithm: ClassVar[str]

    @property
    @abstractmethod
    def tile(self) -> Dim3: ...

    @abstractmethod
    def name(self, problem: Product) -> str:
        """Returns its part of an id."""

    @abstractmethod
    def plan(self, op: str, problem: Product, target: Target, compute_units: int) -> Plan:
        """Returns the launches that follow those of any spans."""


class GpuKernel(ProductKernel):
    reading: Reading

    def scaling(self, problem: Product) -> str:
        """Returns its Scaling, of kernel_src/tile/decoding.h."""
        reading = self.reading
        is_scaled = any(it.scale or is_halved(it, reading.operand) for it in problem.stored)
        if reading.is_by_element or not is_scaled:
            return "kUnscaled"
        could_wrap = not reading.operand.is_float and problem.k >= _INT8_DEPTH
        return "kEachBlock" if reading.depth < ANY_DEPTH or could_wrap else "kAtEnd"

    def _when_scaled(self, problem: Product) -> str:
        word = _SCALING_WORDS.get(self.scaling(problem))
        return f"_scaled-{word}" if word else ""

    def _plan(
        self,
        op: str,
        problem: Product,
        split: Split,
        block: tuple[int, int],
        operands: tuple[Any, ...],
        *last: Any,
        blocks: int = 0,
        suffix: str = "",
        **parameters: object,
    ) -> Plan:
        """`block` has the threads, and the dynamic shared memory. `blocks` are persistent ones."""
        epilogue, tiles = Epilogue(problem), most_tiles(problem, self.tile)
        kernel = shared_kernel(
            op,
            f"products/{self.algorithm}.hip",
            self.name(problem) + suffix + epilogue.suffix,
            EPILOGUE_DEFINITION=epilogue.definition,
            PRODUCTS=problem.products,
            SCALING=self.scaling(problem),
            GROUPING=problem.grouping,
            GATHERS=problem.gathers,
            **parameters,
        )
        arrays = *operands, problem.first_row_of_b, A_ROWS, SPANS, epilogue.struct, PARTIALS
        sizes = problem.m, problem.n, problem.k, split.depth, split.pitch, *tiles
        grid = grid_for(blocks or math.prod(tiles), split.count, block[0])
        launch = Launch(kernel, grid, block[0], (*arrays, *sizes, *last), block[1], Start.EARLY)
        plan = split.plan(problem, launch)
        return plan.renamed({ALPHA.name: 1}) if problem.groups else plan


@value_class
class TiledKernel(GpuKernel):
    algorithm = "tiled"

    tiling: TiledGemm
    reading: Reading

    @property
    def tile(self) -> Dim3:
        return self.tiling.tile

    def name(self, problem: Product) -> str:
        reading = self.reading
        how = "elements" if reading.is_by_element else reading.signature(problem).layout
        how += "".join(f"_decoding-{it}" for it in "ab" if getattr(reading, it) == "Decoded")
        how += access_suffix(reading.named(Access.UNALIGNED), reading.named(Access.ANY_STRIDES))
        how += self._when_scaled(problem)
        return f"tiled_{problem.name}_in_{reading.operand.name}_{how}_{self.tiling.shape_name}"

    def shared_bytes(self, problem: Product, target: Target) -> int:
        (m, n, _), (waves_m, waves_n, _), products = self.tile, self.tiling.wave, problem.products
        scales = 4 * (m * waves_n + products * n * waves_m) * (self.scaling(problem) != "kUnscaled")
        return self.tiling.shared_bytes(target, products) + scales

    def plan(self, op: str, problem: Product, target: Target, compute_units: int) -> Plan:
        (a, *others), shared_bytes = problem.stored, self.shared_bytes(problem, target)
        parameters: dict[str, Any] = self.tiling.parameters(target)
        return self._plan(
            op,
            problem,
            self.tiling.split(problem, target),
            (self.tiling.threads(target), shared_bytes * (target.platform == "cuda")),
            (a.struct, reduce(add, (each.struct for each in others))),
            problem.c_takes_vectors,
            A_STACK=a.cpp,
            B_STACK=others[0].cpp,
            A_READING=self.reading.cpp(0),
            B_READING=self.reading.cpp(1),
            SHARED_BYTES=shared_bytes,
            **parameters,
        )


@value_class
class StreamedKernel(GpuKernel):
    """A block's `waves` share the k of one small tile, each with `steps` loads a row in flight."""

    algorithm = "streamed"

    reading: Reading
    a_is_long: bool
    rows: int
    """Of the long operand in a tile."""
    waves: int
    steps: int
    step_depth: int
    short_rows: int

    @property
    def tile(self) -> Dim3:
        m, n = (self.rows, self.short_rows) if self.a_is_long else (self.short_rows, self.rows)
        return m, n, self.waves * self.steps * self.step_depth

    def name(self, problem: Product) -> str:
        return (
            f"streamed_{problem.name}_in_{self.reading.operand.name}_long-{'ba'[self.a_is_long]}"
            f"{self._when_scaled(problem)}_rows{self.rows}x{self.short_rows}_waves{self.waves}_steps{self.steps}x{self.step_depth}"
        )

    def plan(self, op: str, problem: Product, target: Target, compute_units: int) -> Plan:
        few, *many = problem.stored[:: -1 if self.a_is_long else 1]
        return self._plan(
            op,
            problem,
            self._split(problem, target),
            (self.waves * target.wave_size, 0),
            (few.struct, reduce(add, (each.struct for each in many))),
            SHORT_STACK=few.cpp,
            LONG_STACK=many[0].cpp,
            OPERAND_TYPE=self.reading.operand,
            A_IS_LONG=self.a_is_long,
            SHORT_ROWS=self.short_rows,
            LONG_ROWS=self.rows,
            WAVES=self.waves,
            STEPS=self.steps,
            STEP_DEPTH=self.step_depth,
        )

    def _split(self, problem: Product, target: Target) -> Split:
        count = 1 if problem.groups else Split.for_streaming(problem, self.tile, target)
        return Split.of(problem, count, self.tile[2])
