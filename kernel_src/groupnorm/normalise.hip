// y = activation((x - mean) * inv_std * weight + bias).
#include "groupnorm/groups.h"
#include "rows/sweep.h"

using namespace ckjit;
using namespace ckjit::rows;

using X = X_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
using Groups = groupnorm::Groups<Real, WEIGHT_TYPE, BIAS_TYPE, MEAN_TYPE, INV_STD_TYPE>;

__global__ void __launch_bounds__(THREADS)
    groupnorm_normalise(Mapping mapping, const X* x, OUT_TYPE* out, Groups groups) {
  const auto formula = [&](u32 channel, i64 sample) {
    return groups.of(channel, sample).formula<activation::ACTIVATION>();
  };
  mapping.run(formula, Operands<Real, X, Absent, Absent>{x}, out);
}
