// out = formula(channel, sample)(element), over every element. Packed by ckjit/rows/sweep.py.
//
// Elements are counted in the order of memory, and seen as lines of `period`. A thread takes the
// same vector of kLines lines. With kPeriodic, the channels repeat from line to line, so it
// prepares their formulas once; with kOneChannel, a vector's elements share theirs.
//
// With kSamples, the grid's y and z count samples, and all else describes one of them.
#pragma once

#include "common/grid.h"
#include "rows/channels.h"

namespace ckjit::rows {

template <class Offset, int kRank, int kOutputs, int kInputs, int kThreads, int kLines, int kWidth,
          bool kOneChannel, bool kPeriodic, bool kFollowsReduction, bool kResultFitsCache,
          bool kSamples>
struct Sweep {
  static constexpr bool kNeverWaits = true;
  using Count = CountOf<Offset>;
  Count elements, period, shares;
  Divisor<Count> vectors_per_line, elements_per_channel, channels;
  Axes<Offset, kRank, kOutputs + kInputs> axes;  // The outputs' strides, then the inputs'.
  Axes<Offset, 1, kOutputs + kInputs> samples;

  // A formula gives one number, or one for each output.
  template <class Formula, class Inputs, class Out, class SecondOut = Absent>
  CKJIT_INLINE void run(Formula formula_of, Inputs inputs, Out* out,
                        SecondOut* second_out = nullptr) const {
    Outputs<Out, SecondOut> outputs{out, second_out};
    Count sample = 0;
    if constexpr (kSamples) {
      const Count turn = Count(blockIdx.z) * gridDim.y + blockIdx.y;
      if (turn >= samples.axes[0].size.value) return;
      sample = samples.axes[0].size.value - 1 - turn;
      outputs = outputs.moved(samples.offsets(sample));
      inputs = inputs.template moved<kOutputs>(samples.offsets(sample));
    }
    const auto formula = [&](Count element) { return formula_of(channel_of(element), sample); };
    for_each_piece<sizeof(Count) == 8>(shares, Count(kThreads), [&](Count turn) {
      // From the end, if a reduction has just left that in the cache.
      const Count share = (kFollowsReduction ? shares - kThreads - turn : turn) + threadIdx.x;
      const Count band = vectors_per_line.quotient(share);
      const Count along = (share - band * vectors_per_line.value) * kWidth;
      const u64 first = u64(band) * kLines * period + along;
      const Count whole = elements - elements % kWidth;
      if (first < whole) run_share(first, whole, formula, inputs, outputs);
      if (!kOneChannel && first == 0) run_end(whole, formula, inputs, outputs);
    });
  }

 private:
  static constexpr int kFormulas = kOneChannel ? 1 : kWidth;

  // The cache is left to the inputs that are still to come, or else to a result that fits.
  static constexpr bool kLoadsOnce = kFollowsReduction || kResultFitsCache;
  static constexpr bool kStoresOnce = kFollowsReduction && !kResultFitsCache;

  template <class First, class Second> struct Outputs {
    First* first;
    Second* second;

    template <class Offsets> CKJIT_INLINE Outputs moved(const Offsets& by) const {
      return {first + by[0], second + by[kOutputs - 1]};
    }
    template <class Result, int kCount>
    CKJIT_INLINE void store(const Array<Result, kCount>& results) const {
      store_one<0>(first, results);
      if constexpr (kGiven<Second>) store_one<1>(second, results);
    }
  };

  template <int kOutput, class Out, class Result, int kCount>
  static CKJIT_INLINE void store_one(Out* to, const Array<Result, kCount>& results) {
    const auto packed = Vector<Out, kCount>::pack(array_of<kCount>([&](int i) {
      if constexpr (kIsFloat<Result>) return convert<Out>(results[i]);
      else return convert<Out>(results[i][kOutput]);
    }));
    if constexpr (kStoresOnce && kCount > 1) packed.stream_to(to);
    else packed.store(to);
  }

  CKJIT_INLINE Count channel_of(Count element) const {
    return channels.remainder(elements_per_channel.quotient(element));
  }

  template <class Formula, class Inputs, class Results>
  CKJIT_INLINE void run_share(Count first, Count end, Formula formula, const Inputs& inputs,
                              const Results& outputs) const {
    const auto start_of = [&](int line) { return first + line * period; };
    // A reduction has waited for the inputs, so these loads need not wait for its end.
    if (!kFollowsReduction) await_earlier_kernels();
    admit_next_kernel();
    // A line past the end repeats the first, since AMD's compiler orders loads in branches badly.
    const auto loaded = array_of<kLines>([&](int line) {
      const auto at = axes.offsets(start_of(line) < end ? start_of(line) : first);
      return inputs.template moved<kOutputs>(at).template load<kWidth, kLoadsOnce>();
    });
    await_earlier_kernels();

    const auto formulas = array_of<kPeriodic ? 1 : kLines>([&](int line) {
      return array_of<kFormulas>([&](int i) { return formula(start_of(line) + i); });
    });
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      if (start_of(line) >= end) break;
      const auto& of_line = formulas[kPeriodic ? 0 : line];
      const auto result = [&](int i) { return of_line[i % kFormulas](loaded[line][i]); };
      outputs.moved(axes.offsets(start_of(line))).store(array_of<kWidth>(result));
    }
  }

  // The elements after the last whole vector.
  template <class Formula, class Inputs, class Results>
  CKJIT_INLINE void run_end(Count first, Formula formula, const Inputs& inputs,
                            const Results& outputs) const {
    await_earlier_kernels();
#pragma unroll 1
    for (Count element = first; element < elements; ++element) {
      const auto at = axes.offsets(element);
      const auto loaded = inputs.template moved<kOutputs>(at).template load<1>();
      outputs.moved(at).store(array_of<1>([&](int) { return formula(element)(loaded[0]); }));
    }
  }
};

}  // namespace ckjit::rows
