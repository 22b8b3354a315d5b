"""gemm's activations as PyTorch computes them, by which a model's own is recognised."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.nn import functional

from ckjit.core.fusion import ACTIVATIONS

STEPS = ("erf", *ACTIVATIONS)
"""Those that may be in one, beside arithmetic."""
SCALES = (1, 10, 1e3, 1e6)
"""Of the inputs of a trial."""
TOLERANCE = 1e-6


def in_pytorch(name: str) -> Callable[[Any], Any]:
    tanh_form = partial(functional.gelu, approximate="tanh")
    return tanh_form if name == "gelu_tanh" else getattr(functional, name)
