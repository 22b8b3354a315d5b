"""The rotary embedding that transformers' attention modules call by one name."""

import dis
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

import torch

from ckjit.torch.eligibility import have_type, takes
from ckjit.torch.functions import FUNCTIONS, PLAIN_TENSORS
from ckjit.torch.swaps.classes import require_swappable, swap_class
from ckjit.torch.swaps.probing import agree, probing, traced_call
from ckjit.torch.swaps.report import Report, Unsuited

_NAME = "apply_rotary_pos_emb"
_STEPS = ("unsqueeze", "slice", "split", "cat")
_SHAPES = ((1, 1, 1, 2), (2, 4, 3, 8), (1, 6, 5, 64))
"""Of q: batch, heads, tokens and depth."""


class FusedRotary:
    """It runs their forward, with that one name bound to ckjit's. A compiler fuses it by itself."""

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        theirs = super().forward  # type: ignore[misc]
        if torch.compiler.is_dynamo_compiling() or not (ours := _rebound(theirs.__func__)):
            return theirs(*arguments, **keywords)
        return ours(self, *arguments, **keywords)


class _Globals(dict[str, Any]):
    """Those of a file, as they are at any moment, but for the names that it is given."""

    def __init__(self, theirs: dict[str, Any], **own: Any) -> None:
        super().__init__(own, __name__=theirs["__name__"], __builtins__=theirs["__builtins__"])
        self._theirs = theirs

    def __missing__(self, name: str) -> Any:
        return self._theirs[name]


def swap_rotary(report: Report, module: Any) -> bool:
    """Returns whether it has one that is understood."""
    try:
        require_swappable(module)
    except Unsuited:
        return False
    if is_understood := _rebound(type(module).forward) is not None:
        swap_class(report, module, FusedRotary)
    return is_understood


@cache
def _rebound(forward: Any) -> Callable[..., Any] | None:
    if not isinstance(forward, FunctionType):
        return None
    if inner := getattr(forward, "__wrapped__", None):
        return _rewrapped(forward, inner)
    sets_globals = any(it.opname == "STORE_GLOBAL" for it in dis.get_instructions(forward))
    if sets_globals or _NAME not in forward.__code__.co_names:
        return None
    names = forward.__globals__
    if not _is_usual(probed := names.get(_NAME)):
        return None

    def rotate(*arguments: Any, **keywords: Any) -> Any:
        if keywords or names[_NAME] is not probed or not _are_taken(arguments):
            return names[_NAME](*arguments, **keywords)
        q, k, cos, sin = arguments
        if len(cos) > 1:
            cos, sin = cos[:, None], sin[:, None]
        return FUNCTIONS.rope(q, cos, sin), FUNCTIONS.rope(k, cos, sin)

    return _copied(forward, _Globals(names, **{_NAME: rotate}), forward.__closure__)


def _rewrapped(wrapper: FunctionType, inner: Any) -> Callable[..., Any] | None:
    """A decorator's function has the one that it wraps in its closure."""
    cells, rebound = list(wrapper.__closure__ or ()), _rebound(inner)
    if not rebound or (theirs := CellType(inner)) not in cells:
        return None
    cells[cells.index(theirs)] = CellType(rebound)
    return _copied(wrapper, wrapper.__globals__, tuple(cells))


def _copied(function: FunctionType, names: dict[str, Any], closure: Any) -> FunctionType:
    twin = FunctionType(function.__code__, names, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _are_taken(arguments: tuple[Any, ...]) -> bool:
    if len(arguments) != 4 or not PLAIN_TENSORS.issuperset(map(type, arguments)):
        return False
    q, k, cos, sin = arguments
    if not (takes(*arguments) and have_type((q.dtype,), k, cos, sin) and q.ndim == 4):
        return False
    (batch, _, *rest), of_k, of_cos = q.shape, k.shape, cos.shape
    is_alike = of_k[:1] + of_k[2:] == (batch, *rest) and of_cos == sin.shape
    return bool(is_alike and of_cos in ((1, *rest), (batch, *rest)) and rest[1] % 2 == 0)


def _is_usual(function: Any) -> bool:
    """Whether it turns each first half with the second, and keeps the type and the order."""
    try:
        with probing():
            return all(_agrees(function, *shape) for shape in _SHAPES)
    except Unsuited:
        return False


def _agrees(function: Any, batch: int, heads: int, tokens: int, depth: int) -> bool:
    q, k = (torch.randn(batch, tokens, it, depth).transpose(1, 2) for it in (heads, 1))
    cos, sin = torch.randn(2, batch, tokens, depth)
    found, _ = traced_call(function, (q, k, cos, sin), _STEPS)
    narrow, _ = traced_call(function, [it.bfloat16() for it in (q, k, cos, sin)], _STEPS)
    for x, ours, in_16_bits in zip((q, k), found, narrow, strict=True):
        first, second = x.double().chunk(2, -1)
        exact = x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]
        is_kept = in_16_bits.dtype == torch.bfloat16 and ours.transpose(1, 2).is_contiguous()
        if not (is_kept and agree(ours, exact, 1e-5)):
            return False
    return True
