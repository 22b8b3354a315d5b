// out = formula(channel)(x) or (x, dy), over every element. Packed by ckjit/ops/batchnorm/sweep.py.
//
// Elements are counted in the order of memory, and seen as lines of `period`. A thread takes the
// same vector of several lines. With kPeriodic, the channels repeat from line to line, so it
// prepares their formulas once; with kOneChannel, a vector's elements share theirs.
#pragma once

#include "common/axes.h"

namespace ckjit {

template <class Offset, int kRank, int kInputs, int kThreads, int kLoads, int kWidth,
          bool kOneChannel, bool kPeriodic, bool kFollowsReduction, bool kResultFitsCache>
struct Sweep {
  using Count = CountOf<Offset>;
  Count elements, period, lines_per_thread, shares;
  Divisor<Count> vectors_per_line, elements_per_channel, channels;
  Axes<Offset, kRank, 1 + kInputs> axes;  // The output's strides, then the inputs'.

  template <class Formula, class Out, class... In>
  CKJIT_INLINE void run(Formula formula, Out* out, const In*... inputs) const {
    if (!kFollowsReduction) await_earlier_kernels();
    admit_next_kernel();
    for (Count turn = Count(blockIdx.x) * kThreads + threadIdx.x; turn < shares;
         turn += Count(gridDim.x) * kThreads) {
      // From the end, if a reduction has just left that in the cache.
      const Count share = kFollowsReduction ? shares - kThreads - turn + 2 * threadIdx.x : turn;
      const Count band = vectors_per_line.quotient(share);
      const Count along = (share - band * vectors_per_line.value) * kWidth;
      const u64 first = u64(band) * lines_per_thread * period + along;
      if (first >= elements) continue;
      run_share(first, lesser<u64>(elements, first + u64(lines_per_thread) * period), formula, out,
                inputs...);
    }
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
    using Vectors = Loaded<kWidth, In...>;
    const auto formulas_at = [&](Count at) {
      return array_of<kFormulas>([&](int i) { return formula(channel_of(at + i)); });
    };
    const Count whole_end = lesser(end, elements - elements % kWidth);
    const auto load = [&](Count batch) {
      Array<Vectors, kLoads> loaded{};
#pragma unroll
      for (int line = 0; line < kLoads; ++line) {
        const Count at = batch + line * period;
        if (at < whole_end) loaded[line] = Vectors::from(axes.offsets(at), inputs...);
      }
      return loaded;
    };
    // The reduction has waited for the inputs, so these loads need not wait for its end.
    auto loaded = load(first);
    if (kFollowsReduction) await_earlier_kernels();
    const auto repeating = formulas_at(first);
#pragma unroll 1
    for (Count batch = first;;) {
      const auto formulas = array_of<kLoads>(
          [&](int line) { return kPeriodic ? repeating : formulas_at(batch + line * period); });
#pragma unroll
      for (int line = 0; line < kLoads; ++line) {
        const Count at = batch + line * period;
        const auto results = array_of<kWidth>([&](int i) {
          return convert<Out>(loaded[line].through(formulas[line][i % kFormulas], i));
        });
        if (at >= whole_end) continue;
        const auto packed = Vector<Out, kWidth>::pack(results);
        if constexpr (kStoresOnce && kWidth > 1) packed.stream_to(out + axes.offsets(at)[0]);
        else packed.store(out + axes.offsets(at)[0]);
      }
      batch += kLoads * period;
      if (batch >= whole_end) break;
      loaded = load(batch);
    }

    // The elements after the last whole vector.
    const Count left = kOneChannel || first > 0 ? 0 : elements % kWidth;
#pragma unroll 1
    for (Count at = elements - left; at < elements; ++at) {
      const auto offsets = axes.offsets(at);
      const auto loaded = Loaded<1, In...>::from(offsets, inputs...);
      out[offsets[0]] = convert<Out>(loaded.through(formula(channel_of(at)), 0));
    }
  }
};

}  // namespace ckjit
