"""Linear layers: PyTorch's, transformers' Conv1D, and either with a quantised weight."""

import sys
from typing import Any

import torch

import ckjit
from ckjit.arrays.quantized import Quantized
from ckjit.support.notices import warn_once
from ckjit.torch import nn
from ckjit.torch.eligibility import needs_gradient, takes
from ckjit.torch.functions import PLAIN_TENSORS
from ckjit.torch.layers import linear_if_taken
from ckjit.torch.swaps.classes import require_swappable, swap_class
from ckjit.torch.swaps.report import Report, Unsuited, change

_BLOCKS = {"int4": (1, 128), "mxfp4": (1, 32)}
_WHOLE_ROW = (1, -1)


class Conv1D:
    """A linear layer whose weight has a column for each output."""

    def forward(self: Any, x: Any) -> Any:
        result = linear_if_taken(x, self.weight.t(), self.bias)
        return super().forward(x) if result is None else result  # type: ignore[misc]


class QuantizedCopy:
    """Of a weight, which stays. It is made again when that changes."""

    def __init__(self, format: str, is_transposed: bool) -> None:
        self.format, self.is_transposed = format, is_transposed
        self.quantized: Quantized | None = None
        self._stamp: Any = None

    def follow(self, weight: Any) -> None:
        is_plain = type(weight) in PLAIN_TENSORS and takes(weight) and not weight.is_meta
        if not (is_plain and weight.dtype != torch.float64):
            self.quantized = self._stamp = None
            return
        stamp = weight.data_ptr(), weight.dtype, weight.is_inference() or weight._version
        if stamp != self._stamp:
            with torch.inference_mode(False), torch.no_grad():
                matrix = weight.t() if self.is_transposed else weight
                block = _BLOCKS.get(self.format, _WHOLE_ROW)
                made = ckjit.quantize(matrix, self.format, block=block)
            for each in made.arrays:  # Otherwise a compiled graph would copy it at each replay.
                torch._dynamo.mark_static_address(each, guard=False)
            self.quantized, self._stamp = made, stamp

    def __reduce__(self) -> Any:
        return QuantizedCopy, (self.format, self.is_transposed)


class QuantizedLinear:
    _ckjit: QuantizedCopy

    def forward(self: Any, input: Any) -> Any:
        weight = current_weight(self)
        result = linear_if_taken(input, weight, self.bias) if type(weight) is Quantized else None
        return super().forward(input) if result is None else result  # type: ignore[misc]

    # Compiled code cannot see that the weight has changed, so these three tell the copy.
    def _apply(self: Any, *arguments: Any, **keywords: Any) -> Any:
        super()._apply(*arguments, **keywords)  # type: ignore[misc]
        self._ckjit.follow(self.weight)
        return self

    def _load_from_state_dict(self: Any, *arguments: Any, **keywords: Any) -> None:
        super()._load_from_state_dict(*arguments, **keywords)  # type: ignore[misc]
        self._ckjit.follow(self.weight)

    def __setstate__(self: Any, state: Any) -> None:
        super().__setstate__(state)  # type: ignore[misc]
        self._ckjit.follow(self.weight)


def current_weight(layer: Any) -> Any:
    """Returns the quantised copy, if there is one and the weight is not being trained."""
    weight = layer.weight
    if not isinstance(layer, QuantizedLinear):
        return weight
    is_trained = layer.training and needs_gradient(weight)  # type: ignore[attr-defined]
    if not torch.compiler.is_dynamo_compiling():
        if is_trained:
            warn_once("a quantised layer is being trained, so it uses its own weight; call eval()")
        else:
            layer._ckjit.follow(weight)
    quantized = layer._ckjit.quantized
    return weight if is_trained or quantized is None else quantized


def is_linear(module: Any) -> bool:
    return isinstance(module, torch.nn.Linear) or _is_conv1d(module)


def swap_linear(report: Report, module: Any, format: str | None) -> str:
    require_swappable(module)
    if isinstance(module, torch.nn.modules.linear.NonDynamicallyQuantizableLinear):
        raise Unsuited("its parent reads its weight, and does not call it")
    if not takes(getattr(module, "weight", None)):
        raise Unsuited("its weight is not a dense tensor of floats on the cpu or a GPU")
    is_ours = isinstance(module, (nn.Linear, Conv1D))
    if is_ours and not format:
        raise Unsuited("it runs on ckjit already")
    if not is_ours:
        plain = _conv1d_class() if _is_conv1d(module) else torch.nn.Linear
        if type(module).forward is not plain.forward:
            raise Unsuited("its class has a forward of its own")
        swap_class(report, module, Conv1D if _is_conv1d(module) else nn.Linear)
    if not format:
        return "gemm"
    (copy := QuantizedCopy(format, _is_conv1d(module))).follow(module.weight)
    if copy.quantized is None and not module.weight.is_meta:
        return "gemm, not quantised, since its weight is of fp64 or is distributed"
    change(report, module, "_ckjit", copy)
    if not isinstance(module, QuantizedLinear):
        swap_class(report, module, QuantizedLinear)
    return f"gemm with {format} weights"


def _conv1d_class() -> Any:
    return getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())


def _is_conv1d(module: Any) -> bool:
    return isinstance(module, _conv1d_class())
