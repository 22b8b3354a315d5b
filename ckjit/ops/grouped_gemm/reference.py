"""grouped_gemm's float64 reference, sample calls and flags."""

from itertools import pairwise
from typing import Annotated

import numpy as np
import typer

from ckjit.core.reference import Comparison, Expected, HostCall, Reference, Workload
from ckjit.products.reference import (
    GroupSize,
    WeightFormat,
    error_share,
    gated,
    on_host,
    quantized_weights,
)
from ckjit.quantization.reference import operand

_SIZES = {"m": 24, "n": 40, "k": 72, "groups": 3}
_INT4 = {"format": "int4", "block": [32, 1], "zero": True, "transposed": True}


class GroupedGemmReference(Reference):
    activations = ("relu",)
    samples = (
        _SIZES,
        _SIZES | {"divided": "k", "bias": True, "activation": "relu", "out_dtype": "fp32"},
        _SIZES | {"gate": True, "quantized": {"b": _INT4, "gate": _INT4}},
    )

    def workload(
        self,
        m: Annotated[int, typer.Option("-M", "-m", min=1, help="Rows of A.")] = 4096,
        n: Annotated[int, typer.Option("-N", "-n", min=1, help="Columns of B.")] = 512,
        k: Annotated[int, typer.Option("-K", "-k", min=0, help="Columns of A.")] = 512,
        groups: Annotated[int, typer.Option(min=1, help="Their count.")] = 8,
        divided: Annotated[str, typer.Option(help="What the groups divide: m or k.")] = "m",
        weights: WeightFormat = "",
        group_size: GroupSize = 128,
    ) -> Workload:
        """A product for each of some uneven groups."""
        words, quantized = quantized_weights(weights, group_size, ["b"], k_axis=0)
        entry = {"m": m, "n": n, "k": k, "groups": groups, "divided": divided, **quantized}
        return Workload(
            f"grouped gemm {m}x{n}x{k} {{}}, {groups} groups of {divided}{words}", entry
        )

    def comparisons(self, side: int) -> list[Comparison]:
        return [Comparison(self.workload(side, side // 2, side // 2), "bf16", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        a, *rights = (operand(call, name) for name in ("a", "b", "gate") if name in call.arrays)
        divides_rows, ends = rights[0].ndim == 3, call.arrays["ends"]
        ends = np.maximum.accumulate(np.clip(ends, 0, a.shape[not divides_rows]))
        shape = (len(a), rights[0].shape[-1])
        exact, size = np.zeros((2, *shape) if divides_rows else (2, len(ends), *shape))
        bias = call.arrays.get("bias", np.zeros(())).astype(np.float64)
        bias = bias[:, None] if divides_rows and bias.ndim == 2 else bias
        bias = np.broadcast_to(bias, (len(ends), 1 if divides_rows else len(a), shape[1]))

        for group, span in enumerate(slice(*each) for each in pairwise([0, *ends])):
            left = a[span] if divides_rows else a[:, span]
            own, *gate = (on_host(call, left, it[group if divides_rows else span]) for it in rights)
            own = own[0] + bias[group], own[1] + abs(bias[group])
            activated = gate[0] if gate else own
            if call.options.activation:
                activated = np.maximum(activated[0], 0), activated[1]
            place = span if divides_rows else group
            exact[place], size[place] = gated(own, activated) if gate else activated
        return [Expected(exact, error_share(call, "a") * size)]
