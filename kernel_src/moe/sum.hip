// Adds each token's results from its experts, weighted, in the order of its choices.
#include "common/matrix_walk.h"

using namespace ckjit;

using Real = REAL_TYPE;
constexpr int kWidth = WIDTH;

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    sum_choices(MatrixWalk<RANK> walk, Matrices<const RESULT_TYPE, RANK> results,
                Matrices<const WEIGHT_TYPE, RANK> weights, Matrices<const ID_TYPE, RANK> experts,
                const i32* places, Matrices<OUT_TYPE, RANK> out, i64 top, u64 expert_count) {
  walk.for_each<THREADS, kWidth>([&](const Place<RANK>& at) {
    Array<Real, kWidth> total = {};
#pragma unroll 4
    for (i64 choice = 0; choice < top; ++choice) {
      if (u64(*experts.at({{}, at.row, choice})) >= expert_count) continue;
      const Real weight = convert<Real>(*weights.at({{}, at.row, choice}));
      const i64 row = places[at.row * top + choice];
      const auto run = load_run<Real, kWidth>(results.at({{}, row, at.column}));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) total[i] += weight * run[i];
    }
    store_run(out.at(at), total);
  });
}
