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
from ckjit.ops.rope.pairs import pairs_of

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
        first, second = pairs_of(call.arrays["cos"].shape[-1], options.interleaved)
        a, b, cos, sin = map(
            call.widen, (x[first], x[second], call.arrays["cos"], call.arrays["sin"])
        )
        sin = 0 - sin if options.inverse else sin
        exact, size = x.astype(np.float64), np.zeros(x.shape)
        exact[first], exact[second] = a * cos - b * sin, b * cos + a * sin
        size[first] = size[second] = (np.abs(a) + np.abs(b)) * (np.abs(cos) + np.abs(sin))
        return [Expected(exact, call.error_share("x") * size)]
