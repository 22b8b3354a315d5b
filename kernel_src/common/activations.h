// The functions that `activation=` names. In float they take a few instructions each, and are
// right to about 1e-7 of the argument's size; in double they use the math library.
#pragma once

#include "common/numeric.h"

namespace ckjit::activation {

CKJIT_INLINE float exponential(float x) { return power_of_two(x * 1.44269504f); }
CKJIT_INLINE double exponential(double x) { return exp(x); }

// The normal distribution's mass below x, from formula 7.1.26 of Abramowitz and Stegun.
CKJIT_INLINE float normal_below(float x) {
  const float t = reciprocal(1 + 0.231641888f * magnitude(x));
  const float series =
      0.254829592f + t * (-0.284496736f + t * (1.42141374f + t * (-1.45315203f + t * 1.06140543f)));
  const float tail = 0.5f * t * series * exponential(-0.5f * x * x);
  return x < 0 ? tail : 1 - tail;
}
CKJIT_INLINE double normal_below(double x) { return 0.5 * erfc(-0.7071067811865476 * x); }

template <class Real> CKJIT_INLINE Real identity(Real x) { return x; }
template <class Real> CKJIT_INLINE Real relu(Real x) { return max_or_nan(x, Real(0)); }
template <class Real> CKJIT_INLINE Real gelu(Real x) { return x * normal_below(x); }

template <class Real> CKJIT_INLINE Real sigmoid(Real x) { return reciprocal(1 + exponential(-x)); }
template <class Real> CKJIT_INLINE Real silu(Real x) { return x * sigmoid(x); }

// (1 + tanh(u)) / 2 is sigmoid(2 u).
template <class Real> CKJIT_INLINE Real gelu_tanh(Real x) {
  return x * sigmoid(x * (Real(1.5957691216057308) + Real(0.07135481627260025) * x * x));
}

// Near 0 the difference would cancel, and the series is exact enough.
CKJIT_INLINE float tanh(float x) {
  const float square = x * x;
  const float series = x * (1 + square * (-1.0f / 3 + square * (2.0f / 15)));
  return square < 0.01f ? series : 2 * sigmoid(2 * x) - 1;
}
CKJIT_INLINE double tanh(double x) { return ::tanh(x); }

template <class Real> CKJIT_INLINE Real hardswish(Real x) {
  return x * (lesser(relu(x + 3), Real(6)) * Real(1.0 / 6));
}

}  // namespace ckjit::activation

// Their derivatives, which at a corner are PyTorch's.
namespace ckjit::slope {

template <class Real> CKJIT_INLINE Real identity(Real) { return 1; }
template <class Real> CKJIT_INLINE Real relu(Real x) { return x <= 0 ? 0 : 1; }

template <class Real> CKJIT_INLINE Real gelu(Real x) {
  const Real density = Real(0.3989422804014327) * activation::exponential(Real(-0.5) * x * x);
  return activation::normal_below(x) + x * density;
}

template <class Real> CKJIT_INLINE Real sigmoid(Real x) {
  return activation::sigmoid(x) * activation::sigmoid(-x);
}

template <class Real> CKJIT_INLINE Real silu(Real x) {
  return activation::sigmoid(x) + x * sigmoid(x);
}

template <class Real> CKJIT_INLINE Real gelu_tanh(Real x) {
  x = max_or_nan(lesser(x, Real(32)), Real(-32));  // It is flat by then, and the cube may overflow.
  const Real linear = Real(1.5957691216057308) * x, cubic = Real(0.07135481627260025) * x * x * x;
  return activation::sigmoid(linear + cubic) + (linear + 3 * cubic) * sigmoid(linear + cubic);
}

template <class Real> CKJIT_INLINE Real tanh(Real x) { return 4 * sigmoid(2 * x); }

template <class Real> CKJIT_INLINE Real hardswish(Real x) {
  return x <= -3 ? 0 : x >= 3 ? 1 : x * Real(1.0 / 3) + Real(0.5);
}

}  // namespace ckjit::slope
