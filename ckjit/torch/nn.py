"""Subclasses of torch.nn's modules, with the same arguments, parameters and state.

Each follows autocast as its namesake does, and hands it any call that ckjit does not take.
"""

from typing import Any

import torch
from torch import nn

from ckjit.torch import autocast
from ckjit.torch.eligibility import have_type, takes
from ckjit.torch.functions import FUNCTIONS
from ckjit.torch.layers import linear_if_taken

__all__ = ["BatchNorm2d", "CrossEntropyLoss", "GroupNorm", "LayerNorm", "Linear", "RMSNorm"]

_WIDENS_RMS_NORM = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")


class Linear(nn.Linear):  # type: ignore[misc]
    """As torch.nn.Linear."""

    def forward(self, input: Any) -> Any:
        result = linear_if_taken(input, self.weight, self.bias)
        return super().forward(input) if result is None else result


class LayerNorm(nn.LayerNorm):  # type: ignore[misc]
    """As torch.nn.LayerNorm."""

    def forward(self, input: Any) -> Any:
        weight, bias, shape = self.weight, self.bias, self.normalized_shape
        if not (_normalises(input, self.eps, weight, bias) and _ends_with(input, shape)):
            return super().forward(input)
        options = {"axis": _last_axes(shape), "dtype": autocast.widened_type(input)}
        return FUNCTIONS.layernorm(input.contiguous(), weight, bias, eps=self.eps, **options)


class RMSNorm(nn.RMSNorm):  # type: ignore[misc]
    """As torch.nn.RMSNorm."""

    def forward(self, x: Any) -> Any:
        weight, shape, eps = self.weight, self.normalized_shape, self.eps
        # The order in memory of PyTorch's own result depends on its version and the device.
        if not (_normalises(x, eps or 0, weight) and _ends_with(x, shape) and x.is_contiguous()):
            return super().forward(x)
        if eps is None:
            eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
        dtype = autocast.widened_type(x) if _WIDENS_RMS_NORM else None
        return FUNCTIONS.rmsnorm(x, weight, eps=eps, axis=_last_axes(shape), dtype=dtype)


class GroupNorm(nn.GroupNorm):  # type: ignore[misc]
    """As torch.nn.GroupNorm."""

    def forward(self, input: Any) -> Any:
        weight, bias = self.weight, self.bias
        is_taken = _normalises(input, self.eps, weight, bias) and _is_in_usual_order(input)
        if not (is_taken and input.shape[1] == self.num_channels):
            return super().forward(input)
        x = input.contiguous() if input.is_cuda else input  # PyTorch's result there is so.
        options = {"eps": self.eps, "dtype": autocast.widened_type(x)}
        return FUNCTIONS.groupnorm(x, self.num_groups, weight, bias, channel_axis=1, **options)


class BatchNorm(nn.modules.batchnorm._BatchNorm):  # type: ignore[misc]
    """The forward pass that PyTorch's batch norms of every rank share."""

    def forward(self, input: Any) -> Any:
        weight, bias, mean, variance = self.weight, self.bias, self.running_mean, self.running_var
        is_taken = _normalises(input, self.eps, weight, bias, mean, variance)
        is_usual = self.momentum is not None and 0 <= self.momentum <= 1
        is_usual = is_usual and self.track_running_stats == (mean is not None)
        if not (is_taken and is_usual and _is_in_usual_order(input)):
            return super().forward(input)
        if input.shape[1] != self.num_features or input.numel() == self.num_features:
            return super().forward(input)
        self._check_input_dim(input)
        if self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
        running = {"running_mean": mean, "running_var": variance, "momentum": self.momentum}
        training = self.training or mean is None
        return FUNCTIONS.batchnorm(
            input, weight, bias, training=training, eps=self.eps, channel_axis=1, **running
        )


class BatchNorm2d(BatchNorm, nn.BatchNorm2d):  # type: ignore[misc]
    """As torch.nn.BatchNorm2d."""


class CrossEntropyLoss(nn.CrossEntropyLoss):  # type: ignore[misc]
    """As torch.nn.CrossEntropyLoss."""

    def forward(self, input: Any, target: Any) -> Any:
        is_taken = takes(input, self.weight) and input.ndim > 1 and input.numel() > 0
        has_classes = isinstance(target, torch.Tensor) and target.dtype == torch.int64
        if not (is_taken and has_classes and target.shape == input.shape[:1] + input.shape[2:]):
            return super().forward(input, target)
        return FUNCTIONS.cross_entropy(
            input.movedim(1, -1),
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            reduction=self.reduction,
            dtype=autocast.widened_type(input, on_cpu_too=True),
        )


def _normalises(x: Any, eps: float, *parameters: Any) -> bool:
    if not (takes(x, *parameters) and eps >= 0 and x.numel() > 0):
        return False
    return have_type((x.dtype, torch.promote_types(x.dtype, torch.float32)), *parameters)


def _ends_with(x: Any, shape: tuple[int, ...]) -> bool:
    return bool(x.shape[-len(shape) :] == shape)


def _last_axes(shape: tuple[int, ...]) -> Any:
    return -1 if len(shape) == 1 else tuple(range(-len(shape), 0))


def _is_in_usual_order(x: Any) -> bool:
    """Channels first or last. PyTorch gives any other a result in an order of its own."""
    if x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last):
        return True
    return bool(x.ndim > 1 and x.is_contiguous())
