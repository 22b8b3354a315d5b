// Each row's loss and logsumexp. With e the label smoothing, and w the weights of C classes,
//
//   loss = (1 - e) * w[target] * (lse - x[target]) + e / C * sum(w * (lse - x)).
#include "cross_entropy/classes.h"
#include "rows/exponentials.h"
#include "rows/tiling.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in.
enum { kLogits, kWeight, kTarget, kLosses, kLse };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
using Weight = WEIGHT_TYPE;
using Loss = LOSSES_TYPE;
using Softmax = Exponentials<Real>;

struct Held {
  Mine::LoadedFrom<kLogits, LOGITS_TYPE> logits;
  const Weight* weights;
  bool smooths;
};

struct Measure {
  struct State {
    Softmax::State softmax;
    Real weighted, weights;  // The sums of w * x, and of w.
  };
  static CKJIT_INLINE State identity() { return {Softmax::identity(), 0, 0}; }
  static CKJIT_INLINE State merge(State a, State b) {
    return {Softmax::merge(a.softmax, b.softmax), a.weighted + b.weighted, a.weights + b.weights};
  }

  static CKJIT_INLINE void absorb(State& state, const Mine& mine, const Held& held) {
    Softmax::absorb(state.softmax, mine, held.logits);
    if (!held.smooths) return;
    Real weighted = 0, weights = 0;
    mine.for_each([&](Real x, Real weight) { weighted += weight * x, weights += weight; },
                  repacked(held.logits), load<kWeight, false>(mine, held.weights, 1));
    state.weighted += weighted, state.weights += weights;
  }
};

__global__ void BOUNDS cross_entropy_losses(Tiling tiling, Measure::State* partials,
                                            const LOGITS_TYPE* logits, const TARGET_TYPE* targets,
                                            Loss* losses, Real* lse_out,
                                            cross_entropy::Classes<Real, Weight> classes,
                                            Real smoothing) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      return Held{load<kLogits>(mine, logits), classes.weights, smoothing != 0};
    };
    await_earlier_kernels();
    admit_next_kernel(true);
    const i64 target = targets[row.offsets[kTarget]];
    Held held = read(row.share());
    const i64 place = row.offsets[kLogits] + target * tiling.columns.axes[0].strides[kLogits];
    const auto picked = classes.counts(target) ? logits[place] : LOGITS_TYPE{};
    const Real weight = classes.weight_of(target);
    const auto sums = row.merge<Measure>(row.measure<Measure>(held, read, partials), partials);
    if (Tiling::kPass == kMeasureSplit || !row.leads() || blockIdx.y > 0) return;

    const Real lse = Softmax::log_sum_exp(sums.softmax);
    const Real surprise =
        sums.softmax.greatest - convert<Real>(picked) + logarithm(sums.softmax.sum);
    Real loss = (1 - smoothing) * weight * surprise;
    if (smoothing != 0) loss += smoothing * (sums.weights * lse - sums.weighted) / classes.count;
    losses[row.offsets[kLosses]] = convert<Loss>(classes.checked(target, loss));
    if (lse_out) lse_out[row.offsets[kLse]] = lse;
  });
}
