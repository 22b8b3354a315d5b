// softmax and log-softmax of prologue(x), along each row.
#include "common/activations.h"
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

// The sum of exp(value - greatest). It is 0 for no elements, and for those that are all -inf.
struct Exponentials {
  struct State {
    Real greatest, sum;
  };

  static CKJIT_INLINE State merge(State a, State b) {
    if (b.sum == 0) return a;
    const bool is_b_greater = a.sum == 0 || b.greatest > a.greatest;
    const State high = is_b_greater ? b : a, low = is_b_greater ? a : b;
    const Real added = low.sum == 0 ? 0 : low.sum * exponential(low.greatest - high.greatest);
    return {high.greatest, high.sum + added};
  }

  static CKJIT_INLINE void absorb(State& state, const Mine& mine, const Mine::Values& values) {
    // It starts finite, so that -inf adds 0 and not NaN.
    State added{sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023, 0};
    for_each(mine, values, [&](Real it) { added.greatest = max_or_nan(added.greatest, it); });
    for_each(mine, values, [&](Real it) { added.sum += exponential(it - added.greatest); });
    state = merge(state, added);
  }

  template <class Visit>
  static CKJIT_INLINE void for_each(const Mine& mine, const Mine::Values& values, Visit visit) {
#pragma unroll
    for (int item = 0; item < Mine::kItems; ++item) {
      if (!mine.has(item)) continue;
#pragma unroll
      for (int i = 0; i < Mine::kWidth; ++i) visit(values[item][i]);
    }
  }
};

CKJIT_INLINE float logarithm(float x) { return logf(x); }
CKJIT_INLINE double logarithm(double x) { return log(x); }
CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS);

__global__ void CKJIT_BLOCK_OF_LOADS(Tiling::kThreads)
    softmax_rows(Tiling tiling, Exponentials::State* partials, const X_TYPE* x,
                 OUT_TYPE* out INPUT_PARAMETERS) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      const auto before = [](auto... operands) { return prologue(operands...); };
      return Mine::map(before, load<kX, kIsResident>(mine, x) PROLOGUE_ARGUMENTS);
    };
    await_earlier_kernels();
    admit_next_kernel(kIsResident);
    Mine::Values values = read(row.share());
    const auto own = row.measure<Exponentials>(values, read, partials);
    const auto whole = row.merge<Exponentials>(own, partials);
    if (Tiling::kPass == kMeasureSplit) return;

    const Real normaliser = IS_LOG ? logarithm(whole.sum) : 1 / whole.sum;
    const auto result = [=](Real value) {
      const Real shifted = value - whole.greatest;
      return IS_LOG ? shifted - normaliser : exponential(shifted) * normaliser;
    };
    row.write_chunks(values, read, [&](const Mine& mine) {
      row.store<kOut>(mine, out, Mine::map(result, values));
    });
  });
}

// Last, since the expression renames the file, so that an error points into the user's text.
CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS) { return (PROLOGUE); }
