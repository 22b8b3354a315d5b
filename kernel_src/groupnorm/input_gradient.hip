// With s the standardised group and g = dy * weight, dx = (g - mean(g) - s * mean(g * s)) *
// inv_std.
#include "groupnorm/groups.h"
#include "rows/sweep.h"

using namespace ckjit;
using namespace ckjit::rows;

using X = X_TYPE;
using Dy = DY_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
using Groups = groupnorm::Groups<Real, WEIGHT_TYPE, BIAS_TYPE, MEAN_TYPE, INV_STD_TYPE>;

// `products` and `sums` hold those of g * s and of g, for each group of each sample.
__global__ void __launch_bounds__(THREADS)
    groupnorm_input_gradient(Mapping mapping, const X* x, const Dy* dy, OUT_TYPE* dx, Groups groups,
                             const Real* products, const Real* sums, i64 group_count,
                             Real inverse_length) {
  const auto formula = [&](u32 index, i64 sample) {
    const auto channel = groups.of(index, sample);
    const i64 group = sample * group_count + channel.group;
    const Real factor = channel.inverse * inverse_length;
    return InputGradient<Real, slope::ACTIVATION>{{channel.formula<slope::ACTIVATION>()},
                                                  sums[group] * factor,
                                                  products[group] * factor * channel.inverse};
  };
  mapping.run(formula, Operands<Real, X, Dy, Absent>{x, dy}, dx);
}
