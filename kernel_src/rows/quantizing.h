// Quantises a row that is in its threads' registers.
#pragma once

#include "common/encoding.h"
#include "rows/tiling.h"

namespace ckjit::rows {

// Each kBlock columns have a scale, or with 0 the whole row has one. A block is one item of some
// neighbouring threads. The values and the scales are row-major.
template <class Value, class Scale, int kBlock> struct Quantizer {
  // The results are first rounded to Element, so that quantising them later gives the same bits.
  template <int kArray, class Element, class Tiling>
  static CKJIT_INLINE void store(const Row<Tiling>& row, const Share<Tiling>& mine, Element* out,
                                 void* scales, typename Share<Tiling>::Values results) {
    using Real = typename Tiling::Real;
    constexpr int kItems = Tiling::kItems, kWidth = Tiling::kWidth;
    constexpr int kSharers = kBlock ? kBlock / kWidth : Tiling::kParts;
    const auto rounded = [](Real result) { return convert<Real>(convert<Element>(result)); };
    results = mine.map(rounded, results);
    const auto largest = [&](int item) {
      return mine.has(item) ? LargestMagnitude::of(results[item]) : 0;
    };
    const auto scale_of = [](Real own) {
      return scale_for<Value, Scale>(
          merge_in_block<LargestMagnitude, Tiling::kThreads>(own, kSharers));
    };

    using Count = typename Tiling::Count;
    const Count start = row.offsets[kArray], length = row.tiling.length;
    const Count first_scale = start / length * (kBlock ? (length - 1) / kMax<kBlock, 1> + 1 : 1);
    Scale scale;
    if (!kBlock) scale = scale_of(fold<kItems>(largest, LargestMagnitude::merge<Real>));
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (kBlock) scale = scale_of(largest(item));
      if (!row.exists() || !mine.has(item)) continue;
      const Count column = mine.first + item * mine.kGap;
      if (kBlock ? column % kMax<kBlock, 1> == 0 : column == 0) {
        static_cast<Scale*>(scales)[first_scale + column / kMax<kBlock, 1>] = scale;
      }
      const auto code = [&](int i) {
        return encoded<Value>(results[item][i], scale_as<Real>(scale));
      };
      packed<Value, kWidth>(code).store(reinterpret_cast<Value*>(out) +
                                        (start + column) / kCodesIn<Value>);
    }
  }
};

struct NoQuantizer {
  template <int kArray, class Element, class Tiling>
  static CKJIT_INLINE void store(const Row<Tiling>& row, const Share<Tiling>& mine, Element* out,
                                 void*, const typename Share<Tiling>::Values& results) {
    row.template store<kArray>(mine, out, results);
  }
};

}  // namespace ckjit::rows
