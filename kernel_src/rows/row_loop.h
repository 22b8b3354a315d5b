// The cpu's own Row, for rows/tiling.h. One thread plays the parts of Share::kSharers threads, in a
// loop that vectorises. Nothing is held between the passes: the caches have the row.
#pragma once

#include "common/lanes.h"
#include "rows/share.h"

namespace ckjit::rows {

template <class Tiling> struct RowLoop {
  using Mine = Share<Tiling>;
  const Tiling& tiling;
  typename Tiling::Columns::Offsets offsets;

  template <class Measure, class Read> CKJIT_INLINE auto measure(Read read) const {
    LaneStates<Measure, Mine::kGap, Tiling::kCascades> states;
    const auto take = [&](u64 first, int lanes, int left) {
      states.update(lanes, [&](auto& state, i64 lane) {
        const Mine mine{tiling.columns, offsets, first + lane, left};
        Measure::absorb(state, mine, read(mine));
      });
    };
    const u64 length = tiling.length;
    u64 first = 0;
    for (; first + Mine::kChunk <= length; first += Mine::kChunk)
      take(first, Mine::kGap, Mine::kChunk);
    for (; first < length; first += Mine::kGap)
      take(first, lesser<u64>(length - first, Mine::kGap), 1);
    return states.merged(length);
  }

  template <class Held, class Read, class Write>
  CKJIT_INLINE void write(Held& held, Read read, Write write) const {
    each_lane(tiling.length, [&](u64 column) {
      const Mine mine{tiling.columns, offsets, column, 1};
      held = read(mine);
      write(mine);
    });
  }
};

}  // namespace ckjit::rows
