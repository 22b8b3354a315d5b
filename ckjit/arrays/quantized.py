"""Quantized: a matrix, or a stack of them, as narrow values with a scale for each block."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ckjit.arrays.coding import Coding, checked_block
from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.libraries import is_traced, library_of
from ckjit.errors import ArgumentError, ArgumentTypeError


class Quantized:
    """(values - zero) * scale, where each block of the last two axes has its own scale and zero.

    `block` has a size for each of those axes, or -1 for all of it; blocks at the edges are partial.
    `values` are fp8, int8, uint8 or int4. The arrays may have any strides, and are not copied.
    """

    def __init__(self, values: Any, scale: Any, *, block: Any, zero: Any = None) -> None:
        coding = Coding(checked_block(block, "block"), has_zero=zero is not None)
        arrays = [values, scale] if zero is None else [values, scale, zero]
        if not is_traced():  # Otherwise the call that uses it checks the types.
            for name, array in zip(coding.parts, arrays, strict=True):
                library_of(array, name)
            coding.check_types(arrays, coding.parts)
        if coding.block == (-1, -1) and len(values.shape) == 2:  # As checkpoints have one scale.
            arrays[1:] = [it.reshape(1, 1) if it.shape in ((), (1,)) else it for it in arrays[1:]]
        coding.check_shapes(arrays, coding.parts)
        self.arrays, self.coding = tuple(arrays), coding

    @staticmethod
    def from_gptq(
        qweight: Any,
        scales: Any,
        qzeros: Any,
        g_idx: Any = None,
        *,
        version: int = 1,
        group_size: int | None = None,
    ) -> "Quantized":
        """A layer's (N, K) weight from GPTQ's 4-bit arrays. Version 1 stores each zero less one.

        `group_size` is needed only where the shapes allow two.
        """
        return _imported("gptq", qweight, scales, qzeros, g_idx, version, group_size)

    @staticmethod
    def from_awq(qweight: Any, scales: Any, qzeros: Any) -> "Quantized":
        """A layer's (N, K) weight from AWQ's 4-bit arrays, in its GEMM layout."""
        return _imported("awq", qweight, scales, qzeros)

    @staticmethod
    def from_compressed_tensors(
        weight_packed: Any, weight_scale: Any, weight_shape: Any, weight_zero_point: Any = None
    ) -> "Quantized":
        """A layer's (N, K) weight from the 4-bit arrays of compressed-tensors' pack-quantized."""
        arrays = weight_packed, weight_scale, weight_shape, weight_zero_point
        return _imported("compressed_tensors", *arrays)

    @staticmethod
    def from_mxfp4(blocks: Any, scales: Any) -> "Quantized":
        """A layer's (N, K) weight from MXFP4's bytes, (N, K / 32, 16) and (N, K / 32).

        Further axes in front, such as the experts', are kept.
        """
        return _imported("mxfp4", blocks, scales)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array that it stands for."""
        return self.coding.shape_of(self.arrays)

    @property
    def ndim(self) -> int:
        """The count of its axes."""
        return len(self.arrays[0].shape)

    @property
    def format(self) -> str:
        """Its values' type, or mxfp4."""
        return self.coding.packing or to_dtype(self.arrays[0].dtype, "values").name

    @property
    def block(self) -> tuple[int, ...]:
        """A block's size along each of the last two axes, or -1 for all of one."""
        return self.coding.turned(self.coding.block)

    @property
    def values(self) -> Any:
        """The narrow values, unless ckjit has packed them."""
        if self.coding.packing:
            raise AttributeError(f"{self.format} values are packed privately; use dequantize()")
        return self._turned(self.arrays[0])

    @property
    def scale(self) -> Any:
        """One for each block. Those of mxfp4 are bytes, each standing for 2^(byte - 127)."""
        return self._turned(self.arrays[1])

    @property
    def zero(self) -> Any:
        """One for each block, or None."""
        return self._turned(self.arrays[2]) if self.coding.has_zero else None

    @property
    def requires_grad(self) -> bool:
        """Whether one of its arrays is a PyTorch tensor that does."""
        return any(getattr(each, "requires_grad", False) for each in self.arrays)

    @property
    def mT(self) -> "Quantized":
        """A view with the last two axes exchanged."""
        block, packing, length, is_transposed, has_zero, has_positions = self.coding
        turned = Coding(block, packing, length, not is_transposed, has_zero, has_positions)
        return assembled(self.arrays, turned)

    @property
    def T(self) -> "Quantized":
        """The same, for one matrix."""
        if self.ndim > 2:
            raise ArgumentError(f"T would reverse all {self.ndim} axes; use mT for the last two")
        return self.mT

    def dequantize(self, dtype: Any = None, **keywords: Any) -> Any:
        """As ckjit.dequantize."""
        package = sys.modules["ckjit"]  # torch.compile traces no import.
        return (package.torch if is_traced() else package).dequantize(self, dtype=dtype, **keywords)

    def __getitem__(self, index: int | slice) -> "Quantized":
        """A view of some of a stack."""
        if self.ndim == 2 or not (isinstance(index, slice) or hasattr(index, "__index__")):
            raise ArgumentTypeError("only the first axis of a stack of matrices can be indexed")
        return assembled([each[index] for each in self.arrays], self.coding)

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, format={self.format!r}, block={self.block})"

    def _turned(self, array: Any) -> Any:
        return array.mT if self.coding.is_transposed else array


def assembled(arrays: Sequence[Any], coding: Coding) -> Quantized:
    """Returns it unchecked."""
    quantized = object.__new__(Quantized)
    quantized.arrays, quantized.coding = tuple(arrays), coding
    return quantized


def _imported(source: str, *arguments: Any) -> Quantized:
    """The importers launch kernels, so they lie above this package."""
    importer = getattr(import_module("ckjit.ops.quantize.importers"), f"from_{source}")
    imported: Quantized = importer(*arguments)
    return imported
