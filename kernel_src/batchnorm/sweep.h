// out = formula(channel)(x) or (x, dy), over every element. Packed by ckjit/ops/batchnorm/sweep.py.
//
// Elements are counted in the order of memory, and seen as lines of `period`. A thread takes the
// same vector of kLines lines. With kPeriodic, the channels repeat from line to line, so it
// prepares their formulas once; with kOneChannel, a vector's elements share theirs.
#pragma once

#include "common/axes.h"
#include "common/grid.h"

namespace ckjit {

template <class Offset, int kRank, int kInputs, int kThreads, int kLines, int kWidth,
          bool kOneChannel, bool kPeriodic, bool kFollowsReduction, bool kResultFitsCache>
struct Sweep {
  using Count = CountOf<Offset>;
  Count elements, period, shares;
  Divisor<Count> vectors_per_line, elements_per_channel, channels;
  Axes<Offset, kRank, 1 + kInputs> axes;  // The output's strides, then the inputs'.

  template <class Formula, class Out, class... In>
  CKJIT_INLINE void run(Formula formula, Out* out, const In*... inputs) const {
    for_each_piece<sizeof(Count) == 8>(shares, Count(kThreads), [&](Count turn) {
      // From the end, if a reduction has just left that in the cache.
      const Count share = (kFollowsReduction ? shares - kThreads - turn : turn) + threadIdx.x;
      const Count band = vectors_per_line.quotient(share);
      const Count along = (share - band * vectors_per_line.value) * kWidth;
      const u64 first = u64(band) * kLines * period + along;
      const Count whole = elements - elements % kWidth;
      if (first < whole) run_share(first, whole, formula, out, inputs...);
      if (!kOneChannel && first == 0) run_end(whole, formula, out, inputs...);
    });
  }

 private:
  static constexpr int kFormulas = kOneChannel ? 1 : kWidth;

  // The cache is left to the inputs that are still to come, or else to a result that fits.
  static constexpr bool kLoadsOnce = kFollowsReduction || kResultFitsCache;
  static constexpr bool kStoresOnce = kFollowsReduction && !kResultFitsCache;

  template <int kCount, class Element> static CKJIT_INLINE auto load_vector(const Element* from) {
    using Piece = Vector<Element, kCount>;
    return kLoadsOnce && kCount > 1 ? Piece::stream(from) : Piece::load(from);
  }

  template <int kCount, class First, class... Rest> struct Loaded {
    Vector<First, kCount> x;
    template <class At> static CKJIT_INLINE Loaded from(const At& at, const First* x) {
      return {load_vector<kCount>(x + at[1])};
    }
    template <class Function> CKJIT_INLINE auto through(const Function& function, int i) const {
      return function(x.unpack()[i]);
    }
  };
  template <int kCount, class First, class Second> struct Loaded<kCount, First, Second> {
    Vector<First, kCount> x;
    Vector<Second, kCount> dy;
    template <class At>
    static CKJIT_INLINE Loaded from(const At& at, const First* x, const Second* dy) {
      return {load_vector<kCount>(x + at[1]), load_vector<kCount>(dy + at[2])};
    }
    template <class Function> CKJIT_INLINE auto through(const Function& function, int i) const {
      return function(x.unpack()[i], dy.unpack()[i]);
    }
  };

  CKJIT_INLINE Count channel_of(Count element) const {
    return channels.remainder(elements_per_channel.quotient(element));
  }

  template <class Formula, class Out, class... In>
  CKJIT_INLINE void run_share(Count first, Count end, Formula formula, Out* out,
                              const In*... inputs) const {
    const auto start_of = [&](int line) { return first + line * period; };
    // A reduction has waited for the inputs, so these loads need not wait for its end.
    if (!kFollowsReduction) await_earlier_kernels();
    admit_next_kernel();
    // A line past the end repeats the first, since AMD's compiler orders loads in branches badly.
    const auto loaded = array_of<kLines>([&](int line) {
      const Count at = start_of(line) < end ? start_of(line) : first;
      return Loaded<kWidth, In...>::from(axes.offsets(at), inputs...);
    });
    await_earlier_kernels();

    const auto formulas = array_of<kPeriodic ? 1 : kLines>([&](int line) {
      return array_of<kFormulas>([&](int i) { return formula(channel_of(start_of(line) + i)); });
    });
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      if (start_of(line) >= end) break;
      const auto results = Vector<Out, kWidth>::pack(array_of<kWidth>([&](int i) {
        return convert<Out>(loaded[line].through(formulas[kPeriodic ? 0 : line][i % kFormulas], i));
      }));
      Out* to = out + axes.offsets(start_of(line))[0];
      if constexpr (kStoresOnce && kWidth > 1) results.stream_to(to);
      else results.store(to);
    }
  }

  // The elements after the last whole vector.
  template <class Formula, class Out, class... In>
  CKJIT_INLINE void run_end(Count first, Formula formula, Out* out, const In*... inputs) const {
    await_earlier_kernels();
#pragma unroll 1
    for (Count at = first; at < elements; ++at) {
      const auto offsets = axes.offsets(at);
      const auto loaded = Loaded<1, In...>::from(offsets, inputs...);
      out[offsets[0]] = convert<Out>(loaded.through(formula(channel_of(at)), 0));
    }
  }
};

}  // namespace ckjit
