"""ckjit's operations as PyTorch's custom ops, for autograd and torch.compile.

They take the arguments of their namesakes, but return new tensors on the current stream: none has
a stream, an array to write to, or a factor for what that array held.
"""

from ckjit.ops import FOLDERS
from ckjit.torch import nn as nn
from ckjit.torch.functions import FUNCTIONS
from ckjit.torch.layers import linear as linear
from ckjit.torch.swaps import accelerate as accelerate
from ckjit.torch.swaps.report import Report as Report
from ckjit.torch.templates import template_op as template_op

globals().update(vars(FUNCTIONS))
__all__ = sorted([*FOLDERS, "Report", "accelerate", "linear", "nn", "template_op"])
