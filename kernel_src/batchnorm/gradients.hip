// Each channel's gradients of the weight and the bias, in one pass over x and dy. The pass finds
// the mean as it goes, so recomputing the statistics costs nothing.
#include "common/moments.h"
#include "common/optional.h"
#include "rows/stages.h"

using namespace ckjit;
using namespace ckjit::rows;

using In = IN_TYPE;
using Gradient = DY_TYPE;
using SavedMean = MEAN_TYPE;
using SavedInverse = INV_STD_TYPE;
using Real = REAL_TYPE;
using Mapping = MAPPING;

struct Pair {
  In x;
  Gradient dy;
};

struct Pairs {
  template <int kWidth> struct Loaded {
    Vector<In, kWidth> x;
    Vector<Gradient, kWidth> dy;
    CKJIT_INLINE Array<Pair, kWidth> unpack() const {
      return array_of<kWidth>([&](int i) { return Pair{x.unpack()[i], dy.unpack()[i]}; });
    }
  };
  const In* x;
  const Gradient* dy;

  template <class Offsets> CKJIT_INLINE Pairs moved(const Offsets& by) const {
    return {x + by[kFirstInput], dy + by[kFirstInput + 1]};
  }
  template <int kWidth> CKJIT_INLINE Loaded<kWidth> load() const {
    return {Vector<In, kWidth>::load(x), Vector<Gradient, kWidth>::load(dy)};
  }
  // The planner gives both vectors only if they are aligned alike.
  template <int kWidth> CKJIT_INLINE int lead() const { return Input<In>{x}.lead<kWidth>(); }
};

struct Sums {
  struct State {
    Moments<Real> of_x;
    Real dy, product;  // The sums of dy, and of dy * (x - of_x.mean).

    CKJIT_INLINE Real product_about(Real mean) const { return product + (of_x.mean - mean) * dy; }
  };
  static CKJIT_INLINE State identity() { return {}; }

  static CKJIT_INLINE State merge(State a, State b) {
    const auto of_x = Moments<Real>::merge(a.of_x, b.of_x);
    return {of_x, a.dy + b.dy, a.product_about(of_x.mean) + b.product_about(of_x.mean)};
  }

  template <int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Pair, kCount>& pairs, IndexOf) {
    const State before = state;
    state.of_x.add_each<kCount>([&](int i) { return convert<Real>(pairs[i].x); });
    state.product = before.product_about(state.of_x.mean);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      state.dy += convert<Real>(pairs[i].dy);
      state.product += convert<Real>(pairs[i].dy) * (convert<Real>(pairs[i].x) - state.of_x.mean);
    }
  }
};
static_assert(sizeof(Sums::State) == STATE_BYTES, "the planner sizes the workspace by it");

struct Gradients {
  const SavedMean* saved_mean;
  const SavedInverse* saved_inv_std;
  i64 mean_step, inv_std_step;
  Real eps;
  Real *mean, *inv_std, *dweight, *dbias;

  template <class Offsets>
  CKJIT_INLINE void store(const Offsets& at, const Sums::State& sums) const {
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

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    batchnorm_gradients(Mapping mapping, Sums::State* partials, const In* x, const Gradient* dy,
                        const SavedMean* saved_mean, i64 mean_step,
                        const SavedInverse* saved_inv_std, i64 inv_std_step, Real eps, Real* mean,
                        Real* inv_std, Real* dweight, Real* dbias) {
  const Gradients gradients{saved_mean, saved_inv_std, mean_step, inv_std_step, eps,
                            mean,       inv_std,       dweight,   dbias};
  run<Stage::STAGE, Sums>(mapping, Pairs{x, dy}, partials, gradients);
}
