// The span of keys that a mask leaves to each row, which list_spans.hip finds. Masks for causality,
// windows and padding are no more than that, and then need not be read again.
#pragma once

#include "arch/schedule.h"
#include "attention/sequences.h"
#include "common/block_reduce.h"

namespace ckjit::attention {

struct alignas(16) MaskSpan {
  Interval keys;  // Outside them, it hides all.
  int is_exact;   // Whether, inside them, it changes nothing.
};

// The same for the rows of a block: what any of them has, and what all have.
struct SharedSpan {
  Interval of_any, of_all;
  int is_exact;

  static CKJIT_INLINE SharedSpan merge(SharedSpan a, SharedSpan b) {
    return {a.of_any.joined(b.of_any), a.of_all.within(b.of_all), a.is_exact & b.is_exact};
  }
};

// A call with few rows and keys has none.
template <class Mask, int kRank> struct MaskSpans {
  Heads<const MaskSpan, kRank> of_rows;

  // The whole wave must ask.
  CKJIT_INLINE SharedSpan shared_by(const Work<kRank>& work) const {
    if (!kGiven<Mask> || !of_rows.tokens.data) return {kEveryToken, kEveryToken, !kGiven<Mask>};
    SharedSpan found = {kNoToken, kEveryToken, true};
    for (int row = work.own.first + threadIdx.x % kWaveSize; row < work.own.end; row += kWaveSize) {
      const MaskSpan own = *work.sequence.row_of(of_rows, row);
      found = SharedSpan::merge(found, {own.keys, own.keys, own.is_exact});
    }
    const auto words = bit_cast<Array<int, 5>>(merge_in_wave<SharedSpan>(found, 1, kWaveSize));
    return bit_cast<SharedSpan>(array_of<5>([&](int i) { return schedule::uniform(words[i]); }));
  }
};

}  // namespace ckjit::attention
