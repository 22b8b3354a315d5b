// With dy the gradient before the activation, which is also the residual's,
//
//   dx = (dy - (dbias + (x - mean) * inv_std * dweight) / count) * inv_std * weight.
#include "rows/sweep.h"

using namespace ckjit;
using namespace ckjit::rows;

using In = IN_TYPE;
using Gradient = DY_TYPE;
using Residual = RESIDUAL_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;

__global__ void __launch_bounds__(THREADS)
    batchnorm_input_gradient(Mapping mapping, const In* x, const Gradient* dy,
                             const Residual* residual, OUT_TYPE* dx, Residual* dresidual,
                             const WEIGHT_TYPE* weight, i64 weight_step, const BIAS_TYPE* bias,
                             i64 bias_step, const Real* mean, const Real* inv_std,
                             const Real* dweight, const Real* dbias, Real inverse_count) {
  const auto formula = [=](i64 channel, i64) {
    const Real scale = inv_std[channel] * read_or(weight, channel * weight_step, Real(1));
    const Real factor = scale * inverse_count;
    return InputGradient<Real, slope::ACTIVATION>{
        {{mean[channel], scale, read_or(bias, channel * bias_step, Real(0))}},
        dbias[channel] * factor,
        dweight[channel] * factor * inv_std[channel]};
  };
  mapping.run(formula, Operands<Real, In, Gradient, Residual>{x, dy, residual}, dx, dresidual);
}
