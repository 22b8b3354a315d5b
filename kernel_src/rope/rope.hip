// Rotates pairs: (first, second) becomes (first * cos - second * sin, second * cos + first * sin).
#include "rows/patches.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in.
enum { kOut, kX, kCos, kSin };

using Real = REAL_TYPE;
using X = X_TYPE;
using Out = OUT_TYPE;
using Mapping = MAPPING;

struct Rotated {
  Out first, second;
};

// With IS_WHOLE, each of the two has a cos and a sin of its own.
template <class Cos, class Sin> CKJIT_INLINE Rotated rotated(X first, X second, Cos first_cos,
                                                             Sin first_sin, Cos second_cos,
                                                             Sin second_sin) {
  const Real a = convert<Real>(first), b = convert<Real>(second);
  const Real of_b = IS_INVERSE ? -convert<Real>(second_sin) : convert<Real>(first_sin);
  const Real of_a = IS_INVERSE ? -convert<Real>(first_sin) : convert<Real>(second_sin);
  return {convert<Out>(a * convert<Real>(first_cos) - b * of_b),
          convert<Out>(b * convert<Real>(second_cos) + a * of_a)};
}

// A pair's second element lies `x_gap` after its first in x, and likewise in the others.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    rotate_pairs(Mapping mapping, Out* out, const X* x, const COS_TYPE* cos, const SIN_TYPE* sin,
                 i64 out_gap, i64 x_gap, i64 cos_gap, i64 sin_gap) {
  mapping.for_each([&](const auto& patch) {
    const auto cosines = patch.template load<kCos>(cos);
    const auto sines = patch.template load<kSin>(sin);
    if constexpr (MOVES_WHOLE_PAIRS) {
      const auto pairs = patch.template load<kX>(reinterpret_cast<const Array<X, 2>*>(x));
      const auto both = [](auto pair, auto... angle) {
        return rotated(pair[0], pair[1], angle..., angle...);
      };
      patch.store(reinterpret_cast<Rotated*>(out), both, pairs, cosines, sines);
    } else {
      const auto firsts = patch.template load<kX>(x), seconds = patch.template load<kX>(x + x_gap);
      const auto second_cosines = IS_WHOLE ? patch.template load<kCos>(cos + cos_gap) : cosines;
      const auto second_sines = IS_WHOLE ? patch.template load<kSin>(sin + sin_gap) : sines;
      const auto first = [](auto... operands) { return rotated(operands...).first; };
      const auto second = [](auto... operands) { return rotated(operands...).second; };
      patch.store(out, first, firsts, seconds, cosines, sines, second_cosines, second_sines);
      patch.store(out + out_gap, second, firsts, seconds, cosines, sines, second_cosines,
                  second_sines);
    }
  });
}
