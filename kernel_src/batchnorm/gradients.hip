// Each channel's gradients of the weight and the bias, in one pass over x and dy.
#include "rows/channels.h"
#include "rows/gradient_sums.h"
#include "rows/stages.h"

using namespace ckjit;
using namespace ckjit::rows;

using In = IN_TYPE;
using Gradient = DY_TYPE;
using Residual = RESIDUAL_TYPE;
using SavedMean = MEAN_TYPE;
using SavedInverse = INV_STD_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
using State = GradientSums<Real>::State;
static_assert(sizeof(State) == STATE_BYTES, "the planner sizes the workspace by it");

struct Sink {
  const SavedMean* saved_mean;
  const SavedInverse* saved_inv_std;
  i64 mean_step, inv_std_step;
  Real eps;
  Real *mean, *inv_std, *dweight, *dbias;

  template <class Offsets> CKJIT_INLINE void store(const Offsets& at, const State& sums) const {
    const i64 channel = at[kOut];
    const Real centre = read_or(saved_mean, channel * mean_step, sums.of_x.mean);
    const Real inverse =
        read_or(saved_inv_std, channel * inv_std_step, inverse_root(sums.of_x.variance() + eps));
    mean[channel] = centre;
    inv_std[channel] = inverse;
    dweight[channel] = sums.of_x.count > 0 ? sums.product_about(centre) * inverse : 0;
    dbias[channel] = sums.dy;
  }
};

// With an activation, the saved statistics are always there.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    batchnorm_gradients(Mapping mapping, State* partials, const In* x, const Gradient* dy,
                        const Residual* residual, const WEIGHT_TYPE* weight, i64 weight_step,
                        const BIAS_TYPE* bias, i64 bias_step, const SavedMean* saved_mean,
                        i64 mean_step, const SavedInverse* saved_inv_std, i64 inv_std_step,
                        Real eps, Real* mean, Real* inv_std, Real* dweight, Real* dbias) {
  const auto inner = [=](i64 channel) {
    const Real inverse = read_or(saved_inv_std, channel * inv_std_step, Real(1));
    return InnerGradient<Real, slope::ACTIVATION>{
        {read_or(saved_mean, channel * mean_step, Real(0)),
         inverse * read_or(weight, channel * weight_step, Real(1)),
         read_or(bias, channel * bias_step, Real(0))}};
  };
  using Source = Gradients<Operands<Real, In, Gradient, Residual>, decltype(inner)>;
  const Sink sink{saved_mean, saved_inv_std, mean_step, inv_std_step, eps,
                  mean,       inv_std,       dweight,   dbias};
  run<Stage::STAGE, GradientSums<Real>>(mapping, Source{{x, dy, residual}, inner}, partials, sink);
}
