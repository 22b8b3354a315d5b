// softmax's dx = y * (dy - sum(dy * y)), and log-softmax's dx = dy - exp(y) * sum(dy).
#include "common/activations.h"
#include "rows/sums.h"
#include "rows/tiling.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in.
enum { kY, kDy, kOut };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
constexpr bool kIsResident = Tiling::kPass == kResident;

struct Held {
  Mine::LoadedFrom<kY, Y_TYPE> y;
  Mine::LoadedFrom<kDy, DY_TYPE> dy;
};

struct Measure : Sums<Real, 1> {
  static CKJIT_INLINE void absorb(State& state, const Mine& mine, const Held& held) {
    Real sum = 0;
    mine.for_each([&](Real y, Real dy) { sum += IS_LOG ? dy : dy * y; }, held.y, held.dy);
    state[0] += sum;
  }
};

__global__ void BOUNDS softmax_gradient(Tiling tiling, Measure::State* partials, const Y_TYPE* y,
                                        const DY_TYPE* dy, OUT_TYPE* out) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      return Held{load<kY, kIsResident>(mine, y), load<kDy, kIsResident>(mine, dy)};
    };
    await_earlier_kernels();
    admit_next_kernel(kIsResident);
    Held held = read(row.share());
    const Real sum = row.merge<Measure>(row.measure<Measure>(held, read, partials), partials)[0];
    if (Tiling::kPass == kMeasureSplit) return;

    const auto result = [=](Real y, Real dy) {
      return IS_LOG ? dy - activation::exponential(y) * sum : y * (dy - sum);
    };
    row.write_chunks(held, read, [&](const Mine& mine) {
      row.store<kOut>(mine, out, Mine::map(result, repacked(held.y), repacked(held.dy)));
    });
  });
}
