"""Rows with a mean of 0 and a variance of 1, in float64, for the norms' references."""

from typing import Any, NamedTuple

import numpy as np

from ckjit.core.reference import Expected, HostCall


def activated(before: Expected, activation: str | None) -> Expected:
    """Applies silu, which is the one that the references know, and stretches no error by much."""
    z, error = before
    return Expected(z * _sigmoid(z), error * 2) if activation else before


def slope(before: Expected, activation: str | None) -> Any:
    z: Any = before.exact
    return _sigmoid(z) * (1 + z * _sigmoid(0 - z)) if activation else 1


def _sigmoid(z: Any) -> Any:
    return 1 / (1 + np.exp(0 - z))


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

    def input_gradient(self, scaled: Any, is_centred: bool = True) -> Expected:
        """Returns dx, given dy times the weight."""
        values, along = self.values, self.along
        tilt = (scaled * values).mean(along, keepdims=True)
        dx = scaled - scaled.mean(along, keepdims=True) * is_centred - values * tilt
        size = np.abs(scaled).max() * self.spread * (1 + np.abs(values) * np.abs(values).mean())
        return Expected(dx * self.inverse, self.share * size * self.inverse)

    def parameter_gradients(self, dy: Any, over: Any) -> list[Expected]:
        """Returns dweight and dbias."""
        error = self.share * (np.abs(dy) * self.spread).sum(over)
        return [Expected((dy * self.values).sum(over), error), Expected(dy.sum(over), error)]

    @property
    def spread(self) -> Any:
        """What a standardised value's error is a share of."""
        return 1 + np.abs(self.values) + self.largest * self.inverse

    def statistics(self) -> list[Expected]:
        pairs = ((self.mean, self.largest), (self.inverse, self.inverse))
        return [Expected(it.sum(self.along), self.share * of.sum(self.along)) for it, of in pairs]
