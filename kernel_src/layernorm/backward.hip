// The gradients of layernorm and rmsnorm. With s the standardised row and g = dy * weight,
//
//   dx = (g - mean(g) - s * mean(g * s)) * inv_std + dresidual,
//
// where rmsnorm has no mean(g). dweight sums dy * s down the columns, and dbias sums dy.
#include "rows/column_sums.h"
#include "rows/gradient_sums.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in.
enum { kX, kResidual, kDy, kWeight, kDresidual, kOut, kMean, kInverse, kDweight };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
using Weight = WEIGHT_TYPE;
constexpr bool kIsResident = Tiling::kPass == kResident, kIsCentred = IS_CENTRED;
using Parameters = ColumnSums<Tiling, 1 + kIsCentred>;

struct Held {
  Mine::LoadedFrom<kX, X_TYPE> x;
  Mine::LoadedFrom<kResidual, RESIDUAL_TYPE> residual;
  Mine::LoadedFrom<kDy, DY_TYPE> dy;
  Mine::LoadedFrom<kWeight, Weight> weight;

  // Calls visit(x, g) for each element.
  template <class Visit> CKJIT_INLINE void for_each(const Mine& mine, Visit visit) const {
    const auto each = [&](Real x, Real added, Real dy, Real scale) {
      visit(x + added, dy * scale);
    };
    mine.for_each(each, x, residual, dy, weight);
  }
};

struct Centred : GradientSums<Real> {
  static CKJIT_INLINE void absorb(State& state, const Mine& mine, const Held& held) {
    const auto each = [&](auto visit) { held.for_each(mine, visit); };
    if (mine.has(0)) add(state, held.x(0, 0) + held.residual(0, 0), each);
  }
  static CKJIT_INLINE State with_mean(State state) { return state; }
};

struct Uncentred : Sums<Real, 2> {
  static CKJIT_INLINE void absorb(State& state, const Mine& mine, const Held& held) {
    State added{};
    held.for_each(mine, [&](Real x, Real g) { added[0] += x * x, added[1] += g * x; });
    state = merge(state, added);
  }
  static CKJIT_INLINE Centred::State with_mean(State it) { return {{0, 0, it[0]}, 0, it[1]}; }
};
using Measure = Choose<kIsCentred, Centred, Uncentred>;

__global__ void BOUNDS norm_gradients(Tiling tiling, Measure::State* partials, const X_TYPE* x,
                                      const RESIDUAL_TYPE* residual, const DY_TYPE* dy,
                                      const Weight* weight, const DRESIDUAL_TYPE* dresidual,
                                      OUT_TYPE* out, const MEAN_TYPE* saved_mean,
                                      const INVERSE_TYPE* saved_inverse, Parameters::Sum* parts,
                                      Real inverse_length, Real eps) {
  Parameters parameters{parts};
  await_earlier_kernels();
  admit_next_kernel(true);
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      return Held{load<kX, kIsResident>(mine, x), load<kResidual>(mine, residual, -0.0f),
                  load<kDy, kIsResident>(mine, dy), load<kWeight, false>(mine, weight, 1)};
    };
    Held held = read(row.share());
    const auto own = row.measure<Measure>(held, read, partials);
    const auto sums = Measure::with_mean(row.merge<Measure>(own, partials));
    if (Tiling::kPass == kMeasureSplit || (kIsResident && !row.exists())) return;

    const Real measured = inverse_root(sums.of_x.squares * inverse_length + eps);
    const Real mean = read_or(saved_mean, row.offsets[kMean], sums.of_x.mean);
    const Real inverse = read_or(saved_inverse, row.offsets[kInverse], measured);
    const Real shift = kIsCentred ? sums.dy * inverse_length : 0;
    const Real tilt =
        (kIsCentred ? sums.product_about(mean) : sums.product) * inverse * inverse_length;
    row.write_chunks(held, read, [&](const Mine& mine) {
      const auto weights = load<kWeight, false>(mine, weight, 1);
      const auto passed = load<kDresidual>(mine, dresidual, -0.0f);
      const auto standardise = [=](Real x, Real added) { return (x + added - mean) * inverse; };
      const auto standard = Mine::map(standardise, repacked(held.x), repacked(held.residual));
      const auto gradient = repacked(held.dy);
      parameters.add(row, mine, [&](int item, int i) {
        const Real dy = gradient(item, i);
        return array_of<1 + kIsCentred>([&](int at) { return at ? dy : dy * standard[item][i]; });
      });
      const auto result = [=](Real s, Real dy, Real scale, Real passed) {
        return (dy * scale - shift - s * tilt) * inverse + passed;
      };
      row.store<kOut>(mine, out, Mine::map(result, standard, gradient, weights, passed));
    });
  });
  parameters.finish(tiling);
}
