// Each channel's mean and inverse deviation, and the update of its running statistics.
#include "batchnorm/channel.h"
#include "rows/mean_and_variance.h"
#include "rows/stages.h"

using namespace ckjit;
using namespace ckjit::rows;

using In = IN_TYPE;
using RunningMean = RUNNING_MEAN_TYPE;
using RunningVariance = RUNNING_VAR_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
static_assert(sizeof(Moments<Real>) == STATE_BYTES, "the planner sizes the workspace by it");

struct Sink : batchnorm::Statistics<Real, RunningMean, RunningVariance> {
  template <class Offsets>
  CKJIT_INLINE void store(const Offsets& at, const Moments<Real>& moments) const {
    record(at[kOut], moments);
  }
};

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    batchnorm_statistics(Mapping mapping, Moments<Real>* partials, const In* x, Real* mean,
                         Real* inv_std, RunningMean* running_mean, i64 mean_step,
                         RunningVariance* running_var, i64 var_step, Real eps, Real momentum,
                         Real running_ddof) {
  const Sink sink{{mean,
                   inv_std,
                   {running_mean, mean_step},
                   {running_var, var_step},
                   eps,
                   momentum,
                   running_ddof}};
  run<Stage::STAGE, MeanAndVariance<Real>>(mapping, Input<In>{x}, partials, sink);
}
