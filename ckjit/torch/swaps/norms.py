"""Norms that a model defines for itself, which are swapped once a trial shows their formula."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any, NamedTuple

import torch

from ckjit.torch import autocast
from ckjit.torch.eligibility import takes
from ckjit.torch.functions import FUNCTIONS
from ckjit.torch.swaps.classes import require_swappable, swap_class, takes_one_argument
from ckjit.torch.swaps.probing import Step, agree, probing, stand_in, traced
from ckjit.torch.swaps.report import Report, Unsuited, change

_ROOTS = ("rsqrt", "sqrt", "native_layer_norm", "_fused_rms_norm")
_STEPS = (*_ROOTS, "mean", "sum", "var", "var_mean", "reciprocal")
_WIDENED = ("pow", "sum", "reciprocal", "rsqrt", "native_layer_norm", "_fused_rms_norm")
"""By autocast, on a GPU."""
_TYPES = (torch.bfloat16, torch.float16, torch.float32)
_ROWS = ((3,), (2, 3), (2, 3, 5))
# The smallest rows show eps, and where it is added.
_SCALES = (1, 1e-2, 1e-4, 1e-7, 300)
_TOLERANCE = 2e-5


class Formula(NamedTuple):
    is_centred: bool
    eps: float
    weight: str
    bias: str | None
    offset: int
    """Added to the weight."""

    def exact(self, x: Any, parameters: dict[str, Any]) -> Any:
        x = x - x.mean(-1, keepdim=True) if self.is_centred else x
        standard = x / (x.square().mean(-1, keepdim=True) + self.eps).sqrt()
        return standard * (parameters[self.weight] + self.offset) + parameters.get(self.bias, 0)  # type: ignore[arg-type]


class Norm(NamedTuple):
    formula: Formula
    result_types: dict[tuple[Any, Any], Any]
    """By the types of x and of the weight."""
    keeps_order: bool
    """Whether the result lies in memory as x does."""
    heeds_autocast: bool


class ProbedNorm:
    _ckjit: Norm

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        norm = self._ckjit
        formula = norm.formula
        x: Any = arguments[0] if len(arguments) == 1 and not keywords else None
        weight, bias = getattr(self, formula.weight), formula.bias and getattr(self, formula.bias)
        if takes(x, weight, bias) and 2 <= x.ndim <= 4 and x.shape[-1:] == weight.shape:
            dtype = norm.result_types.get((x.dtype, weight.dtype))
            differs = norm.heeds_autocast and x.itemsize < 4 and autocast.is_on_for(x)
            if dtype and not differs and (norm.keeps_order or x.is_contiguous()):
                run = FUNCTIONS.layernorm if formula.is_centred else FUNCTIONS.rmsnorm
                weight = weight.float() + formula.offset if formula.offset else weight
                return run(x, weight, bias=bias, eps=formula.eps, dtype=dtype)
        return super().forward(*arguments, **keywords)  # type: ignore[misc]


def looks_like_norm(module: Any) -> bool:
    shapes = [each.shape for each in module.parameters(recurse=False)]
    is_bare = not any(map(list, (module.children(), module.buffers())))
    is_vectors = len(shapes) in (1, 2) and len(set(shapes)) == 1 and len(shapes[0]) == 1
    return is_bare and is_vectors and shapes[0][0] > 2


def swap_norm(report: Report, module: Any) -> str:
    require_swappable(module)
    if not takes_one_argument(module):
        raise Unsuited("it takes more than one argument")
    with probing():
        norm = _probe(module)
    change(report, module, "_ckjit", norm)
    swap_class(report, module, ProbedNorm)
    return "layernorm" if norm.formula.is_centred else "rmsnorm"


def _probe(module: Any) -> Norm:
    own = dict(module.named_parameters(recurse=False))
    parameters = {name: torch.randn(it.shape, dtype=torch.float32) for name, it in own.items()}
    (width,) = next(iter(own.values())).shape

    def drawn(rows: tuple[int, ...]) -> Any:
        return torch.randn(*rows, width, dtype=torch.float32) + 0.5

    def run(x: Any, dtype: Any = torch.float32, training: bool = False) -> tuple[Any, list[Step]]:
        members = {name: each.to(dtype) for name, each in parameters.items()}
        return traced(stand_in(module, training, **members), x, _STEPS)

    formulas = list(_candidates(list(own), run(drawn(_ROWS[1]))[1]))
    exact = {name: each.double() for name, each in parameters.items()}
    trials = [(it, 1.0, training) for it in _ROWS for training in (False, True)]
    for rows, scale, training in trials + [(_ROWS[1], it, False) for it in _SCALES[1:]]:
        found, _ = run(x := drawn(rows) * scale, training=training)
        formulas = [it for it in formulas if agree(found, it.exact(x.double(), exact), _TOLERANCE)]
    if not formulas:
        raise Unsuited("its results are not those of layernorm or rmsnorm")
    _check_gradients(module, formulas[0], drawn(_ROWS[1]), parameters)

    types = {
        (of_x, of_weight): run(drawn(_ROWS[1]).to(of_x), of_weight)[0].dtype
        for of_x, of_weight in product(_TYPES, _TYPES)
        if of_weight in (of_x, torch.float32)
    }
    turned = drawn(_ROWS[2]).transpose(1, 2).to(torch.bfloat16)
    result, steps = run(turned, torch.bfloat16)
    heeds_autocast = any(name in _WIDENED and given[0].itemsize < 4 for name, given in steps)
    return Norm(formulas[0], types, result.stride() == turned.stride(), heeds_autocast)


def _candidates(names: list[str], steps: list[Step]) -> Iterator[Formula]:
    if not any(step.name in (*_ROOTS, "pow") for step in steps):
        raise Unsuited("it is not a norm")
    numbers = {it for step in steps for it in step.arguments if type(it) is float and 0 < it < 1}
    roles: Any = permutations(names) if len(names) == 2 else [(names[0], None)]
    for (weight, bias), is_centred, eps, offset in product(roles, (True, False), numbers, (0, 1)):
        yield Formula(is_centred, eps, weight, bias, offset)


def _check_gradients(module: Any, formula: Formula, x: Any, parameters: dict[str, Any]) -> None:
    given = [each.clone().requires_grad_() for each in (x, *parameters.values())]
    wide = [each.detach().double().requires_grad_() for each in given]
    found = stand_in(module, True, **dict(zip(parameters, given[1:], strict=True))).forward(
        given[0]
    )
    exact = formula.exact(wide[0], dict(zip(parameters, wide[1:], strict=True)))
    incoming = torch.randn_like(exact)
    pairs = zip(
        torch.autograd.grad(found, given, incoming.to(found.dtype), allow_unused=True),
        torch.autograd.grad(exact, wide, incoming),
        strict=True,
    )
    if not all(agree(*pair, 10 * _TOLERANCE) for pair in pairs):
        raise Unsuited("its gradients are not those of its formula")
