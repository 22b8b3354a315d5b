// Adds up the one or two sums that an earlier kernel has left in parts.
#include "rows/stages.h"
#include "rows/sums.h"

using namespace ckjit;
using namespace ckjit::rows;

using Real = REAL_TYPE;
using Mapping = MAPPING;
constexpr int kCount = STATE_BYTES / sizeof(Real);
using Operation = Sums<Real, kCount>;
using State = Operation::State;

struct Sink {
  Real *first, *second;
  template <class Offsets> CKJIT_INLINE void store(const Offsets& at, const State& sums) const {
    first[at[kOut]] = sums[0];
    if (kCount > 1) second[at[kOut]] = sums[kCount - 1];
  }
};

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    sum_parts(Mapping mapping, State* partials, const State* parts, Real* first, Real* second) {
  const PartialSource<State> source{parts};
  run<Stage::STAGE, OfPartials<Operation>>(mapping, source, partials, Sink{first, second});
}
