// The span of keys that a mask leaves to each row, and of rows to each key, which list_*_spans.hip
// find. Masks for causality, windows and padding are no more than that.
#pragma once

#include "arch/schedule.h"
#include "attention/sequences.h"
#include "common/block_reduce.h"

namespace ckjit::attention {

struct alignas(16) MaskSpan {
  Interval others;  // Outside them, it hides all.
  int is_exact;     // Whether, inside them, it changes nothing.
};

// The same for a block's own tokens: what any of them has, and what all have.
struct SharedSpan {
  Interval of_any, of_all;
  int is_exact;

  static CKJIT_INLINE SharedSpan merge(SharedSpan a, SharedSpan b) {
    return {a.of_any.joined(b.of_any), a.of_all.within(b.of_all), a.is_exact & b.is_exact};
  }
};

// Those of the rows, or of the keys. A call with few of both has none.
template <class Mask, int kRank> struct MaskSpans {
  Heads<const MaskSpan, kRank> of_tokens;

  // The whole wave must ask.
  template <bool kOwnsKeys = false>
  CKJIT_INLINE SharedSpan shared_by(const Work<kRank>& work) const {
    if (!kGiven<Mask> || !of_tokens.tokens.data) return {kEveryToken, kEveryToken, !kGiven<Mask>};
    SharedSpan found = {kNoToken, kEveryToken, true};
    for (int at = work.own.first + threadIdx.x % kWaveSize; at < work.own.end; at += kWaveSize) {
      const MaskSpan own =
          *(kOwnsKeys ? work.sequence.key_of(of_tokens, at) : work.sequence.row_of(of_tokens, at));
      found = SharedSpan::merge(found, {own.others, own.others, own.is_exact});
    }
    const auto words = bit_cast<Array<int, 5>>(merge_in_wave<SharedSpan>(found, 1, kWaveSize));
    return bit_cast<SharedSpan>(array_of<5>([&](int i) { return schedule::uniform(words[i]); }));
  }
};

}  // namespace ckjit::attention
