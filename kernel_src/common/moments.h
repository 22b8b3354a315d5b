// Mean and variance by Welford's method, a group of values at a time. Only deviations from a mean
// are ever squared, so a large mean costs no precision, and equal values give exactly 0.
#pragma once

#include "common/vector.h"

namespace ckjit {

template <class Real> struct Moments {
  using State = Moments;
  Real count, mean, squares;  // The last is the sum of the squared deviations from the mean.

  // Takes in `added` values, given the sums of their deviations from `mean` and of the squares of
  // those. While `count` is 0, `mean` is to be one of the values.
  CKJIT_INLINE void add(Real added, Real deviations, Real squared) {
    count += added;
    const Real shift = deviations * reciprocal(count);
    mean += shift;
    squares += squared - deviations * shift;
  }

  template <int kCount, class Value> CKJIT_INLINE void add_each(Value value) {
    if (count == 0) mean = value(0);
    Real deviations = 0, squared = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Real deviation = value(i) - mean;
      deviations += deviation;
      squared += deviation * deviation;
    }
    add(kCount, deviations, squared);
  }

  static CKJIT_INLINE Moments merge(Moments a, Moments b) {
    const Real count = a.count + b.count, gap = b.mean - a.mean;
    const Real shift = gap * (b.count * reciprocal(count));
    const Real mean = a.mean + shift, squares = a.squares + b.squares + shift * gap * a.count;
    return {count, a.count == 0 ? b.mean : mean, a.count == 0 ? b.squares : squares};
  }

  CKJIT_INLINE Real variance(Real ddof = 0) const {
    return squares / (count > ddof ? count - ddof : 0);
  }
};

}  // namespace ckjit
