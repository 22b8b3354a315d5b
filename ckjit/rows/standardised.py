"""Rows with a mean of 0 and a variance of 1, in float64, for the norms' references."""

from typing import Any, NamedTuple

import numpy as np

from ckjit.core.reference import Expected, HostCall


class Standardised(NamedTuple):
    x: Any
    along: tuple[int, ...]
    mean: Any
    inverse: Any
    """Of the deviation."""
    share: float

    @classmethod
    def of(cls, call: HostCall, x: Any, along: Any, is_centred: bool = True) -> "Standardised":
        mean = x.mean(along, keepdims=True) * is_centred
        variance = np.square(x - mean).mean(along, keepdims=True)
        return cls(
            x, along, mean, 1 / np.sqrt(variance + call.scalars["eps"]), call.error_share("x")
        )

    @property
    def values(self) -> Any:
        return (self.x - self.mean) * self.inverse

    @property
    def largest(self) -> Any:
        return np.abs(self.x).max(self.along, keepdims=True)

    def scaled(self, weight: Any, bias: Any) -> Expected:
        """An error in the mean grows with the values, and is magnified where they hardly vary."""
        values = self.values
        size = (np.abs(values) + self.largest * self.inverse) * abs(weight) + abs(bias)
        return Expected(values * weight + bias, self.share * size)

    def statistics(self) -> list[Expected]:
        pairs = ((self.mean, self.largest), (self.inverse, self.inverse))
        return [Expected(it.sum(self.along), self.share * of.sum(self.along)) for it, of in pairs]
