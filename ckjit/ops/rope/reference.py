"""rope's float64 reference, sample calls and flags."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)
from ckjit.ops.rope.pairs import is_whole, pairs_of

Interleaved = Annotated[bool, typer.Option("--interleaved", help="A pair's elements are adjacent.")]


class RopeReference(Reference):
    samples = (
        {"shape": [5, 12, 32]},
        {"shape": [6, 5, 16], "interleaved": True, "inverse": True, "out_dtype": "fp32"},
    )

    def workload(
        self, lengths: Lengths = "4,32,1024,128", interleaved: Interleaved = False
    ) -> Workload:
        """rope, where the last two lengths are the tokens' and the depth."""
        title = "interleaved " * interleaved + "rope"
        return Workload.over(title, integer_list(lengths, "-D"), (), interleaved=interleaved)

    def comparisons(self, side: int) -> list[Comparison]:
        def rotate(torch: Any, x: Any, cos: Any, sin: Any) -> Any:
            a, b = x.chunk(2, -1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        return [Comparison(self.workload(f"{side // 128},{side},128"), "fp16", rotate)]

    def expected(self, call: HostCall) -> list[Expected]:
        x, options = call.arrays["x"], call.options
        cos, sin = (call.widen(call.arrays[name]) for name in ("cos", "sin"))
        whole = is_whole(x.shape, cos.shape)
        first, second = pairs_of(cos.shape[-1] // (1 + whole), options.interleaved)
        a, b = call.widen(x[first]), call.widen(x[second])
        cos_a, cos_b, sin_a, sin_b = (
            it[at] if whole else it for it in (cos, sin) for at in (first, second)
        )
        if options.inverse:
            sin_a, sin_b = 0 - sin_b, 0 - sin_a
        exact, size = x.astype(np.float64), np.zeros(x.shape)
        exact[first], exact[second] = a * cos_a - b * sin_a, b * cos_b + a * sin_b
        size[first] = (np.abs(a) + np.abs(b)) * (np.abs(cos_a) + np.abs(sin_a))
        size[second] = (np.abs(a) + np.abs(b)) * (np.abs(cos_b) + np.abs(sin_b))
        return [Expected(exact, call.error_share("x") * size)]
