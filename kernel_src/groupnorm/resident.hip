// groupnorm of groups that fit in registers, each as a row.
#include "common/activations.h"
#include "rows/statistics.h"
#include "rows/tiling.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in.
enum { kX, kWeight, kBias, kOut, kStatistics };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
using Measure = Centred<Real>;

__global__ void BOUNDS normalise_groups(Tiling tiling, Measure::State* partials, const X_TYPE* x,
                                        const WEIGHT_TYPE* weight, const BIAS_TYPE* bias,
                                        OUT_TYPE* out, Real* inv_std, Real* mean, Real eps) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      return Mine::map([](Real value) { return value; }, load<kX>(mine, x));
    };
    await_earlier_kernels();
    admit_next_kernel(true);
    const Mine mine = row.share();
    Mine::Values values = read(mine);
    const auto moments = row.merge<Measure>(row.measure<Measure>(values, read, partials), partials);
    const Real inverse = inverse_root(moments.variance() + eps);
    if (row.leads() && mean) {
      mean[row.offsets[kStatistics]] = moments.count > 0 ? moments.mean : not_a_number();
      inv_std[row.offsets[kStatistics]] = inverse;
    }

    const auto result = [=](Real value, Real weight, Real bias) {
      return activation::ACTIVATION((value - moments.mean) * inverse * weight + bias);
    };
    const auto weights = load<kWeight, false>(mine, weight, 1);
    const auto biases = load<kBias, false>(mine, bias, -0.0f);
    row.store<kOut>(mine, out, Mine::map(result, values, weights, biases));
  });
}
