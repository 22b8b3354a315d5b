// Training with the channels last, in one launch on any GPU, for an x that the registers can hold.
//
// The blocks along the grid's x share a strip's rows, kItems to a thread. Each measures its own,
// and those of any block that has not started, and then normalises its own.
#include "arch/schedule.h"
#include "batchnorm/strip.h"
#include "common/work_stealing.h"

using namespace ckjit;
using namespace ckjit::batchnorm;

using In = IN_TYPE;
using Real = REAL_TYPE;
constexpr int kThreads = THREADS, kItems = ITEMS;
using Mine = Strip<In, Real, rows::Normalise<Real, activation::ACTIVATION>, kThreads, SLOTS>;
constexpr int kWidth = Mine::kWidth, kParts = Mine::kParts;

// A thread's vector of each of its rows. Those past the end repeat its first, so do not deviate.
struct Column {
  Array<Vector<In, kWidth>, kItems> items;
  int first_row, count;

  static CKJIT_INLINE Column load(const In* x, Mine strip, int rows, int pitch, int split) {
    const int first_row = split * kItems * kParts + Mine::part();
    const int left = strip.mine() < strip.channels && first_row < rows ? rows - first_row : 0;
    const int count = lesser(kItems, (left + kParts - 1) / kParts);
    const In* const top = count > 0 ? x + strip.mine() + first_row * pitch : x;
    const int step = schedule::opaque_on_amd(kParts * pitch);
    const auto item = [&](int i) {
      return Vector<In, kWidth>::load(top + (i < count ? i * step : 0));
    };
    return {array_of<kItems>(item), first_row, count};
  }

  CKJIT_INLINE Mine::States measure() const {
    const auto value = [&](int item, int i) { return convert<Real>(items[item].unpack()[i]); };
    Array<Real, kWidth> deviations{}, squares{};
#pragma unroll
    for (int item = 1; item < kItems; ++item) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const Real deviation = value(item, i) - value(0, i);
        deviations[i] += deviation;
        squares[i] += deviation * deviation;
      }
    }
    return array_of<kWidth>([&](int i) {
      Mine::State state = {0, value(0, i), 0};
      state.add(count, deviations[i], squares[i]);
      return count > 0 ? state : Mine::State{};
    });
  }

  // The compiler would otherwise keep the widened values, in twice the registers.
  CKJIT_INLINE Array<In, kWidth> afresh(int item) const {
    const auto words = bit_cast<Array<u32, 4>>(items[item].bits);
    return bit_cast<Array<In, kWidth>>(
        array_of<4>([&](int i) { return schedule::opaque(words[i]); }));
  }
};

__global__ void CKJIT_BLOCKS_OF(kThreads, 2)
    batchnorm_resident(const In* x, In* out, int rows, int channels, int pitch, u64* claims,
                       u64 mark, Mine::State* partials, const WEIGHT_TYPE* weight, i64 weight_step,
                       const BIAS_TYPE* bias, i64 bias_step, Real* mean, Real* inv_std,
                       RUNNING_MEAN_TYPE* running_mean, i64 mean_step,
                       RUNNING_VAR_TYPE* running_var, i64 var_step, Real eps, Real momentum,
                       Real running_ddof) {
  const Statistics<Real, RUNNING_MEAN_TYPE, RUNNING_VAR_TYPE> statistics{
      mean,     inv_std,     {running_mean, mean_step}, {running_var, var_step}, eps,
      momentum, running_ddof};
  const Mine strip{int(blockIdx.y) * Mine::kChannels, channels};
  const Tasks<kThreads> tasks{claims + blockIdx.y * (gridDim.x + 1), mark};
  await_earlier_kernels();
  admit_next_kernel();
  const Real scale = read_or(weight, strip.finished() * weight_step, Real(1));
  const Real shift = read_or(bias, strip.finished() * bias_step, Real(0));

  Column column;
  Mine::States states;
  bool are_all_finished = false;
  // A block that has taken over others' rows ends by loading its own again.
  for (u32 split = blockIdx.x;;) {
    column = Column::load(x, strip, rows, pitch, split);
    if (are_all_finished) break;
    const bool is_own = split == blockIdx.x;
    const bool publishes = gridDim.x > 1 && (!is_own || tasks.claim(split));
    states = column.measure();
    if (gridDim.x == 1) break;
    if (publishes) {
      strip.publish(states, partials, split);
      tasks.finish(split);
    }
    are_all_finished = (split = tasks.steal()) == tasks.kNone;
    if (are_all_finished && is_own) break;
    if (are_all_finished) split = blockIdx.x;
  }
  if (gridDim.x > 1) states = strip.gather<1>(partials, gridDim.x);

  Mine::State total;
  const auto formulas = Mine::formulas(states, statistics, scale, shift, total);
  const int count = schedule::opaque_on_amd(column.count);
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (item >= count) continue;
    Mine::normalised(formulas, column.afresh(item))
        .store(out + strip.mine() + (column.first_row + item * kParts) * pitch);
  }
  if (blockIdx.x == 0 && strip.finishes()) statistics.record(strip.finished(), total);
  if (gridDim.x > 1) tasks.leave();
}
