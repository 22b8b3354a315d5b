"""The float64 references, sample calls and flags of cross_entropy and its backward pass."""

from typing import Any

import numpy as np

from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)

_SMOOTHED = {"weight": True, "label_smoothing": 0.25, "ignore_index": 0}


class CrossEntropyReference(Reference):
    samples = (
        {"shape": [12, 200]},
        {"shape": [6, 5, 16], **_SMOOTHED, "reduction": "none", "out_dtype": "fp32"},
        {"shape": [3, 301], "reduction": "sum", "return_lse": True},
    )

    def workload(self, lengths: Lengths = "1024,32000") -> Workload:
        """The mean loss, where the last length is the classes'."""
        return Workload.over(self.operation.name, integer_list(lengths, "-D"), ())

    def comparisons(self, side: int) -> list[Comparison]:
        def loss(torch: Any, logits: Any, target: Any) -> Any:
            return torch.nn.functional.cross_entropy(logits, target)

        return [Comparison(self.workload(f"{side},{side}"), "fp16", loss)]

    def expected(self, call: HostCall) -> list[Expected]:
        logits, (shares, divisor) = call.widen(call.arrays["logits"]), _shares(call)
        greatest = logits.max(-1, keepdims=True)
        lse = np.log(np.exp(logits - greatest).sum(-1, keepdims=True)) + greatest
        along = -1 if call.options.reduction == "none" else None
        size = (shares * (1 + np.abs(lse) + np.abs(logits))).sum(along) / divisor
        loss = Expected(
            (shares * (lse - logits)).sum(along) / divisor, call.error_share("logits") * size
        )
        of_rows = Expected(lse.sum(-1), call.error_share("logits") * (1 + np.abs(lse.sum(-1))))
        return [loss, of_rows] if call.options.return_lse else [loss]


class CrossEntropyBackwardReference(CrossEntropyReference):
    samples = (*CrossEntropyReference.samples[:2], {"shape": [3, 301], "reduction": "sum"})

    def comparisons(self, side: int) -> list[Comparison]:
        """PyTorch has no one call for it."""
        return [Comparison(self.workload(f"{side},{side}"), "fp16", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        logits, (shares, divisor) = call.widen(call.arrays["logits"]), _shares(call)
        lse, dloss = (call.widen(call.arrays[name][..., None]) for name in ("lse", "dloss"))
        pushed = np.exp(logits - lse) * shares.sum(-1, keepdims=True)
        size = (pushed * (1 + np.abs(logits - lse)) + shares) * np.abs(dloss) / divisor
        return [Expected((pushed - shares) * dloss / divisor, call.error_share("logits") * size)]


def _shares(call: HostCall) -> tuple[Any, float]:
    """Returns each class's weight in each row's loss, and what divides the loss."""
    target, classes = call.arrays["target"][..., None], call.arrays["logits"].shape[-1]
    weight = call.arrays.get("weight", np.ones(classes)).astype(np.float64)
    counts, smoothing = target != call.scalars["ignore_index"], call.scalars["label_smoothing"]
    picked = (np.arange(classes) == target) * counts * weight
    shares = (1 - smoothing) * picked + smoothing / classes * counts * weight
    return call.widen(shares), picked.sum() if call.options.reduction == "mean" else 1
