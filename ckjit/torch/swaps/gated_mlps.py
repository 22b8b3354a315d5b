"""down(activation(gate(x)) * up(x)), whose first two products become one launch."""

from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as every_module

from ckjit.core.fusion import ACTIVATIONS
from ckjit.torch import nn
from ckjit.torch.eligibility import needs_gradient
from ckjit.torch.functions import FUNCTIONS
from ckjit.torch.layers import operands_if_taken
from ckjit.torch.swaps import activations
from ckjit.torch.swaps.classes import require_swappable, swap_class, takes_one_argument
from ckjit.torch.swaps.linears import current_weight
from ckjit.torch.swaps.probing import agree, probing, stand_in, traced
from ckjit.torch.swaps.report import Report, Unsuited, change

_STEPS = ("t", "mm", "addmm", *activations.STEPS)
_OUTER, _INNER, _ROWS = 5, 7, ((3,), (2, 3))


class Roles(NamedTuple):
    gate: str
    up: str
    down: str
    activation: str
    classes: tuple[tuple[str, Any], ...] = ()
    """Of the children. With any other in their place, the formula may differ."""


class GatedMlp:
    """It fuses only in inference: the gradient of a gated product computes it three times more."""

    _ckjit: Roles

    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        roles, children = self._ckjit, self._modules
        if len(arguments) == 1 and not keywords and not self.training and _are_bare(self):
            gate, up, down = children[roles.gate], children[roles.up], children[roles.down]
            given = arguments[0], current_weight(up), up.bias, current_weight(gate)
            operands = operands_if_taken(*given)
            if operands and gate.bias is None and not needs_gradient(*operands):
                x, b, bias, of_gate = operands
                options = {"bias": bias, "activation": roles.activation, "dtype": x.dtype}
                return down(FUNCTIONS.gemm(x, b.mT, gate=of_gate.mT, **options))
        return super().forward(*arguments, **keywords)  # type: ignore[misc]


def _are_bare(module: Any) -> bool:
    """Whether nothing would miss the children's calls."""
    for name, child in module._modules.items():
        is_known = (name, _family(child)) in module._ckjit.classes
        if not is_known or child._forward_hooks or child._forward_pre_hooks:
            return False
        if "forward" in child.__dict__ or child.training:
            return False
    return not (every_module._global_forward_hooks or every_module._global_forward_pre_hooks)


def _family(child: Any) -> Any:
    return nn.Linear if isinstance(child, nn.Linear) else type(child)


def looks_like_gated_mlp(module: Any) -> bool:
    linears = [each for each in module.children() if isinstance(each, torch.nn.Linear)]
    if len(linears) != 3 or isinstance(module, (torch.nn.Sequential, torch.nn.ModuleList)):
        return False
    theirs = {id(each) for linear in linears for each in linear.parameters()}
    has_no_others = {id(each) for each in (*module.parameters(), *module.buffers())} == theirs
    return has_no_others and bool(_orders(module)) and takes_one_argument(module)


def swap_gated_mlp(report: Report, module: Any) -> str:
    require_swappable(module)
    layers = [module._modules[name] for name in _orders(module)[0]]
    if not all(isinstance(each, nn.Linear) for each in layers):
        raise Unsuited("one of its linear layers is left")
    with probing():
        roles = _probe(module)
    if module._modules[roles.gate].bias is not None:
        raise Unsuited("its gate has a bias, so its products stay apart")
    classes = tuple((name, _family(each)) for name, each in module._modules.items())
    change(report, module, "_ckjit", roles._replace(classes=classes))
    swap_class(report, module, GatedMlp)
    return f"gemm gated by {roles.activation}, in inference"


def _orders(module: Any) -> list[tuple[str, ...]]:
    """Returns those of gate, up and down that the layers' shapes allow."""
    children = module.named_children()
    shapes = {
        name: (it.in_features, it.out_features)
        for name, it in children
        if isinstance(it, torch.nn.Linear)
    }
    return [
        (gate, up, down)
        for gate, up, down in permutations(shapes)
        if shapes[gate] == shapes[up] and shapes[up][1] == shapes[down][0]
    ]


def _probe(module: Any) -> Roles:
    orders = _orders(module)
    inner = _INNER if len(orders) == 2 else _OUTER  # With equal shapes, any may be the last.
    sizes = [(_OUTER, inner), (_OUTER, inner), (inner, _OUTER)]
    small = {
        name: torch.nn.Linear(*size, module._modules[name].bias is not None, dtype=torch.float64)
        for name, size in zip(orders[0], sizes, strict=True)
    }
    twin = stand_in(module, **small)
    fitting = [Roles(gate, up, down, it) for gate, up, down in orders for it in ACTIVATIONS]

    def exact(roles: Roles, x: Any) -> Any:
        activated = activations.in_pytorch(roles.activation)(small[roles.gate](x))
        return small[roles.down](activated * small[roles.up](x))

    for rows in _ROWS:
        for scale in activations.SCALES:
            found, _ = traced(twin, x := torch.randn(*rows, _OUTER).double() * scale, _STEPS)
            fitting = [it for it in fitting if agree(found, exact(it, x), activations.TOLERANCE)]
    if not fitting:
        raise Unsuited(
            "its results are not those of a gated product with one of gemm's activations"
        )
    return fitting[0]
