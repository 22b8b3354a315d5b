// dx = (dy - (dbias + (x - mean) * inv_std * dweight) / count) * inv_std * weight.
#include "batchnorm/sweep.h"
#include "common/optional.h"

using namespace ckjit;

using In = IN_TYPE;
using Gradient = DY_TYPE;
using Out = OUT_TYPE;
using Weight = WEIGHT_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;

struct InputGradient {
  Real mean, slope, mean_dy, scale;
  CKJIT_INLINE Real operator()(In x, Gradient dy) const {
    return (convert<Real>(dy) - mean_dy - (convert<Real>(x) - mean) * slope) * scale;
  }
};

__global__ void __launch_bounds__(THREADS)
    batchnorm_input_gradient(Mapping mapping, const In* x, const Gradient* dy, Out* dx,
                             const Weight* weight, i64 weight_step, const Real* mean,
                             const Real* inv_std, const Real* dweight, const Real* dbias,
                             Real inverse_count) {
  const auto formula = [=](i64 channel) {
    return InputGradient{mean[channel], inv_std[channel] * dweight[channel] * inverse_count,
                         dbias[channel] * inverse_count,
                         inv_std[channel] * read_or(weight, channel * weight_step, Real(1))};
  };
  mapping.run(formula, dx, x, dy);
}
