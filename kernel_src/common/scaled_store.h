// out = alpha * value + beta * out, the last step of every operation.
#pragma once

#include "common/vector.h"

namespace ckjit {

struct Scaling {
  float alpha, beta;

  // With beta 0 the output is never read: it may hold NaN.
  template <class Out, int kCount>
  CKJIT_INLINE void store(Out* out, Array<float, kCount> values) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] *= alpha;
    if (beta != 0) {
      const auto previous = Vector<Out, kCount>::load(out).unpack();
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] += beta * float(previous[i]);
    }
    Array<Out, kCount> rounded;
#pragma unroll
    for (int i = 0; i < kCount; ++i) rounded[i] = Out(values[i]);
    Vector<Out, kCount>::pack(rounded).store(out);
  }

  template <class Out> CKJIT_INLINE void store(Out* out, float value) const {
    store(out, Array<float, 1>{{value}});
  }
};

}  // namespace ckjit
