// cross_entropy's gradient. With p = exp(x - lse), e the label smoothing and w the weights of C
// classes, each class has the share q = e / C * w, and the target (1 - e) * w more. Then
//
//   dx = (p * sum(q) - q) * dloss / divisor.
#include "common/activations.h"
#include "cross_entropy/classes.h"
#include "rows/tiling.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in.
enum { kLogits, kWeight, kOut, kTarget, kLse, kDloss };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
using Weight = WEIGHT_TYPE;

// `divisor` is null unless the loss is a mean, and `weight_sum` unless there are weights.
__global__ void BOUNDS cross_entropy_gradient(Tiling tiling, void*, const LOGITS_TYPE* logits,
                                              OUT_TYPE* out, const TARGET_TYPE* targets,
                                              const LSE_TYPE* lses, const DLOSS_TYPE* dloss,
                                              const Real* divisor, const Real* weight_sum,
                                              cross_entropy::Classes<Real, Weight> classes,
                                              Real smoothing) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) { return load<kLogits>(mine, logits); };
    await_earlier_kernels();
    admit_next_kernel();
    auto held = read(row.share());
    const i64 target = targets[row.offsets[kTarget]];
    const Real lse = convert<Real>(lses[row.offsets[kLse]]);
    const Real incoming = convert<Real>(dloss[row.offsets[kDloss]]);
    const Real factor = classes.checked(target, divisor ? incoming / *divisor : incoming);

    const Real of_target = factor * (1 - smoothing) * classes.weight_of(target);
    const Real of_each = factor * smoothing / classes.count;
    const Real of_all = of_target + of_each * (kGiven<Weight> ? *weight_sum : Real(classes.count));
    const auto result = [=](Real x, bool is_target, Real weight) {
      const Real smooth = activation::exponential(x - lse) * of_all - of_each * weight;
      return is_target ? smooth - of_target : smooth;
    };
    row.write_chunks(held, read, [&](const Mine& mine) {
      const auto write = [&](const auto& weights) {
        row.store<kOut>(mine, out, Mine::map(result, held, mine.is_in(target), weights));
      };
      if (kGiven<Weight> && smoothing != 0) write(load<kWeight, false>(mine, classes.weights, 1));
      else write(Real(1));
    });
  });
}
