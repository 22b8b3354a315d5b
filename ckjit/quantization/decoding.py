"""The launch that dequantises a stack: kernel_src/quantize/dequantize.hip."""

from ckjit.arrays.coding import CODES_IN_WORD
from ckjit.core import checks
from ckjit.core.matrix import Matrix
from ckjit.core.matrix_walk import MatrixWalk, has_runs
from ckjit.core.plan import Launch
from ckjit.quantization.stored import Stored
from ckjit.support.values import value_class


@value_class
class Decoding:
    source: Stored
    out: Matrix
    batch_sizes: tuple[int, ...]

    @property
    def along_lines(self) -> "Decoding":
        """The same, turned if need be so that neighbouring threads write neighbours."""
        turned = Decoding(self.source.transposed, self.out.transposed, self.batch_sizes)
        return self if self.out.along_rows else turned

    @property
    def width(self) -> int:
        """The most elements that a thread can take at a time."""
        return CODES_IN_WORD if self.source.has_runs and has_runs(self.out, CODES_IN_WORD) else 1

    def name(self, width: int) -> str:
        return f"{self.source.name}_to_{self.out.dtype.name}_vector{width}"

    def launch(self, op: str, width: int) -> Launch:
        source, out = self.source, self.out
        walk = MatrixWalk(self.batch_sizes, out.rows, out.length // width)
        kernel = walk.kernel(
            op,
            "quantize/dequantize.hip",
            "dequantize_" * (op != "dequantize") + self.name(width),
            STACK=source.cpp,
            REAL_TYPE=checks.real_type(out.dtype, (source.scale or out).dtype),
            OUT_TYPE=out.dtype,
            WIDTH=width,
        )
        return walk.launch(kernel, source.struct, out.struct)
