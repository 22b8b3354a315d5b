// Writes a quantised stack's values, once its scales are there.
#include "common/encoding.h"
#include "common/matrix_walk.h"

using namespace ckjit;

using Stack = STACK;
using Value = Stack::Value;
using Real = REAL_TYPE;
constexpr bool kInVectors = WIDTH > 1;  // A vector lies within one block.
constexpr int kWidth = kMax<WIDTH, kCodesIn<Value>>;

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    quantize_values(MatrixWalk<RANK> walk, Matrices<const X_TYPE, RANK> x, Stack result,
                    i64 columns) {
  walk.for_each<THREADS, kWidth>([&](const Stack::At& at) {
    // The codes that pad a row are of 0.
    Array<Real, kWidth> run = {}, scales = {};
    if (kInVectors && at.column < columns) run = load_run<Real, kWidth>(x.at(at));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const auto own = at.moved(0, kInVectors ? 0 : i);
      if (own.column >= columns) continue;
      if (!kInVectors) run[i] = convert<Real>(*x.at(own));
      scales[i] = scale_as<Real>(*result.scales.at(result.block_of(own)));
    }
    packed<Value, kWidth>([&](int i) {
      return encoded<Value>(run[i], scales[i]);
    }).store(result.address(at));
  });
}
