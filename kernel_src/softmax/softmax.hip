// softmax and log-softmax of prologue(x), along each row.
#include "rows/exponentials.h"
#include "rows/tiling.h"

using namespace ckjit;
using namespace ckjit::rows;
using activation::exponential;

// The arrays that each axis has a stride in. Those of the prologue follow.
enum { kX, kOut };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
constexpr bool kIsResident = Tiling::kPass == kResident;
constexpr bool kKeepsExponentials = kIsResident && !IS_LOG;

// Replaces the values by their exponentials, about the thread's own greatest.
struct KeptExponentials : Exponentials<Real> {
  static CKJIT_INLINE void absorb(State& state, const Mine& mine, Mine::Values& values) {
    mine.for_each([&](Real it) { state.greatest = max_or_nan(state.greatest, it); }, values);
    values = Mine::map([&](Real it) { return exponential(it - state.greatest); }, values);
    mine.for_each([&](Real it) { state.sum += it; }, values);
  }
};
using Measure = Choose<kKeepsExponentials, KeptExponentials, Exponentials<Real>>;

CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS);

__global__ void BOUNDS softmax_rows(Tiling tiling, Measure::State* partials, const X_TYPE* x,
                                    OUT_TYPE* out INPUT_PARAMETERS) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      const auto before = [](auto... operands) { return prologue(operands...); };
      return Mine::map(before, load<kX, kIsResident>(mine, x) PROLOGUE_ARGUMENTS);
    };
    await_earlier_kernels();
    admit_next_kernel(kIsResident);
    Mine::Values values = read(row.share());
    const auto own = row.measure<Measure>(values, read, partials);
    const auto whole = row.merge<Measure>(own, partials);
    if (Tiling::kPass == kMeasureSplit) return;

    const Real scale = reciprocal(whole.sum), log_of_sum = logarithm(whole.sum);
    const Real kept_scale = exponential(own.greatest - whole.greatest) * scale;
    const auto result = [=](Real value) {
      if (kKeepsExponentials) return value * kept_scale;
      const Real shifted = value - whole.greatest;
      return IS_LOG ? shifted - log_of_sum : exponential(shifted) * scale;
    };
    row.write_chunks(values, read, [&](const Mine& mine) {
      row.store<kOut>(mine, out, Mine::map(result, values));
    });
  });
}

// Last, since the expression renames the file, so that an error points into the user's text.
CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS) { return (PROLOGUE); }
