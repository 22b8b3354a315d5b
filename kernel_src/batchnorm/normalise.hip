// y = activation((x - mean) * inv_std * weight + bias + residual).
#include "rows/sweep.h"

using namespace ckjit;
using namespace ckjit::rows;

using In = IN_TYPE;
using Residual = RESIDUAL_TYPE;
using Out = OUT_TYPE;
using Weight = WEIGHT_TYPE;
using Bias = BIAS_TYPE;
using Mean = MEAN_TYPE;
using Spread = SPREAD_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
// In inference `spread` is the running variance, and in training the inverse deviation.
constexpr bool kSpreadIsVariance = SPREAD_IS_VARIANCE;

__global__ void __launch_bounds__(THREADS)
    batchnorm_normalise(Mapping mapping, const In* x, const Residual* residual, Out* out,
                        const Weight* weight, i64 weight_step, const Bias* bias, i64 bias_step,
                        const Mean* mean, i64 mean_step, const Spread* spread, i64 spread_step,
                        Real eps) {
  const auto formula = [=](i64 channel, i64) {
    Real inv_std = convert<Real>(spread[channel * spread_step]);
    if (kSpreadIsVariance) inv_std = inverse_root(inv_std + eps);
    return Normalise<Real, activation::ACTIVATION>{
        convert<Real>(mean[channel * mean_step]),
        inv_std * read_or(weight, channel * weight_step, Real(1)),
        read_or(bias, channel * bias_step, Real(0))};
  };
  mapping.run(formula, Operands<Real, In, Absent, Residual>{x, nullptr, residual}, out);
}
