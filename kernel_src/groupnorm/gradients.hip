// For each channel of each sample, its parts of dweight and dbias, and those times its weight.
#include "groupnorm/groups.h"
#include "rows/gradient_sums.h"
#include "rows/stages.h"

using namespace ckjit;
using namespace ckjit::rows;

using X = X_TYPE;
using Dy = DY_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;
using Groups = groupnorm::Groups<Real, WEIGHT_TYPE, BIAS_TYPE, MEAN_TYPE, INV_STD_TYPE>;
using State = GradientSums<Real>::State;
static_assert(sizeof(State) == STATE_BYTES, "the planner sizes the workspace by it");

// From an output's number to its channel and its sample.
using Places = Axes<i64, 2, 2>;

struct Sink {
  const Groups& groups;
  const Places& places;
  Array<Real, 2>*parts, *weighted_parts;

  CKJIT_INLINE Groups::Channel channel_of(i64 output) const {
    return groups.of(places.offsets(output)[0], places.offsets(output)[1]);
  }

  template <class Offsets> CKJIT_INLINE void store(const Offsets& at, const State& sums) const {
    const auto channel = channel_of(at[kOut]);
    const Real dweight =
        sums.of_x.count > 0 ? sums.product_about(channel.mean) * channel.inverse : 0;
    parts[at[kOut]] = {{dweight, sums.dy}};
    weighted_parts[at[kOut]] = {{dweight * channel.weight, sums.dy * channel.weight}};
  }
};

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    groupnorm_gradients(Mapping mapping, State* partials, const X* x, const Dy* dy, Groups groups,
                        Places places, Array<Real, 2>* parts, Array<Real, 2>* weighted_parts) {
  const Sink sink{groups, places, parts, weighted_parts};
  const auto inner = [&](i64 output) {
    return InnerGradient<Real, slope::ACTIVATION>{
        sink.channel_of(output).formula<slope::ACTIVATION>()};
  };
  const Gradients<Operands<Real, X, Dy, Absent>, decltype(inner)> source{{x, dy}, inner};
  run<Stage::STAGE, GradientSums<Real>>(mapping, source, partials, sink);
}
