// The mean and the inverse deviation of each group of each sample.
#include "rows/mean_and_variance.h"
#include "rows/stages.h"

using namespace ckjit;
using namespace ckjit::rows;

using X = X_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
static_assert(sizeof(Moments<Real>) == STATE_BYTES, "the planner sizes the workspace by it");

struct Sink {
  Real *mean, *inv_std, eps;
  template <class Offsets>
  CKJIT_INLINE void store(const Offsets& at, const Moments<Real>& moments) const {
    mean[at[kOut]] = moments.count > 0 ? moments.mean : not_a_number();
    inv_std[at[kOut]] = inverse_root(moments.variance() + eps);
  }
};

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    groupnorm_statistics(Mapping mapping, Moments<Real>* partials, const X* x, Real* mean,
                         Real* inv_std, Real eps) {
  run<Stage::STAGE, MeanAndVariance<Real>>(mapping, Input<X>{x}, partials,
                                           Sink{mean, inv_std, eps});
}
