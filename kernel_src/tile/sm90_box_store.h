// Stores a warp's strips through the copy engine.
#pragma once

#include "arch/sm90_wgmma.h"
#include "tile/sm90_strip.h"

namespace ckjit::tile {

// A warp has kBuffers boxes of shared memory. A tile's last kHeld stay in registers, and leave
// while the next tile is multiplied. Transposed, the four strips of a warpgroup make lines of 64
// together, and each warp sends 16 of every 64 lines.
//
// With kGrouped the batches share one result, and the rows past a strip's edge are the next
// group's.
template <class Strip, int kSlabs, int kBuffers, int kHeld, bool kGrouped = false> class BoxStore {
  static constexpr bool kTransposed = Strip::kTransposed;
  static constexpr int kLength = Strip::kLength, kWords = kLength / 4;
  static constexpr int kAlong = (kLength + kBoxWidth - 1) / kBoxWidth, kBoxes = kSlabs * kAlong;
  static constexpr bool kEndsInSquares = kTransposed && kLength % 16 == 0;
  static_assert(kEndsInSquares || kLength >= kBoxWidth);

 public:
  // Only a warp that `sends` writes to the result.
  CKJIT_INLINE BoxStore(const sm90::TensorMap& map, u32 staging, int warp, bool sends,
                        bool spares_cache)
      : map_(map),
        buffers_(staging + warp / 4 * 4 * kBuffers * kBoxBytes),
        warp_(warp),
        sends_(sends),
        spares_cache_(spares_cache) {}

  // strip_of(slab) gives each strip.
  template <class Totals, class StripOf>
  CKJIT_INLINE void store(const Totals& totals, StripOf strip_of) {
    const Strip first = strip_of(0);
    const int back = kTransposed ? warp_ % 4 * 16 : 0;
    corner_ = {int(first.corner.column) - back, int(first.corner.row),
               kGrouped ? 0 : int(first.corner.batch[0])};
    if constexpr (kGrouped) result_ = &first.epilogue.c;
    rows_ = first.rows;
    columns_ = first.columns + back;
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const int slab = box / kAlong;
      const bool waits = box >= kBoxes - kHeld;
      if (!waits && !is_inside(box)) continue;
      strip_of(slab).template finish<kTransposed ? 1 : 2>(totals[slab], box % kAlong, words_[slab]);
      if (!waits) send(box);
    }
    held_ = kHeld;
  }

  CKJIT_INLINE void send_one_held() {
    if (held_ == 0) return;
#pragma unroll
    for (int box = kBoxes - kHeld; box < kBoxes; ++box) {
      if (held_ == kBoxes - box && is_inside(box)) send(box);
    }
    --held_;
  }

  CKJIT_INLINE void send_all_held() {
#pragma unroll 1
    while (held_ > 0) send_one_held();
  }

 private:
  // The same for all the warps that stage it together.
  CKJIT_INLINE bool is_inside(int box) const {
    const int across = box / kAlong * 64, along = box % kAlong * kBoxWidth;
    return (kTransposed ? along : across) < rows_ && (kTransposed ? across : along) < columns_;
  }

  CKJIT_INLINE void sync() const {
    if constexpr (kTransposed) sm90::sync_warpgroup(warp_ / 4);
    else sync_wave();
  }

  // The copy finishes on its own. A last box that would be too narrow overlaps the one before.
  CKJIT_INLINE void send(int box) {
    const int slab = box / kAlong, start = box % kAlong * kBoxWidth;
    const int along = kEndsInSquares ? start : lesser(start, kLength - kBoxWidth);
    const u32* const words = words_[slab] + along / 4;
    const u32 of_warpgroup = buffers_ + sent_++ % kBuffers * 4 * kBoxBytes;
    const u32 own = of_warpgroup + warp_ % 4 * kBoxBytes;
    sm90::wait_for_stores<kBuffers - 1>();
    sync();
    if constexpr (kTransposed) {
      const u32 first =
          swizzled(of_warpgroup, lane() / 16 * 8 + lane() % 8, warp_ % 4 * 2 + lane() / 8 % 2);
#pragma unroll
      for (int square = 0; square < lesser(kBoxWidth, kLength - along) / 16; ++square)
        sm90::store_matrices<true>(first + square * kBoxBytes, words + square * kSquareWords);
    } else {
      stage_box(words, own);
    }
    sm90::publish_to_copy_engine();
    sync();
    const int row = kTransposed ? along + warp_ % 4 * 16 : slab * 64;
    const int column = kTransposed ? slab * 64 : along;
    const bool is_cut = kGrouped && rows_ - row < kBoxLines;
    if (is_cut) write_lines(own, row, column);
    if (sm90::is_elected()) {
      const sm90::BoxPlace place = {corner_.inner + column, corner_.outer + row, corner_.matrix};
      if (sends_ && !is_cut && (!kTransposed || row < lesser(rows_, kLength)))
        sm90::store_box(map_, place, own, spares_cache_);
      sm90::commit_stores();
    }
  }

  CKJIT_INLINE void write_lines(u32 box, int row, int column) const {
    const int chunk = lane() % 8, across = column + 8 * chunk;
#pragma unroll 1
    for (int line = lane() / 8; line < rows_ - row && across < columns_; line += kWaveSize / 8) {
      auto* to =
          result_->template at<true>({{}, corner_.outer + row + line, corner_.inner + across});
      *reinterpret_cast<Bits128*>(to) = sm90::load_shared_128(swizzled(box, line, chunk));
    }
  }

  const sm90::TensorMap& map_;
  const decltype(Strip::Epilogue::c)* result_;
  const u32 buffers_;
  const int warp_;
  const bool sends_, spares_cache_;
  u32 words_[kSlabs][kWords];
  sm90::BoxPlace corner_;
  int rows_, columns_, held_ = 0;
  u32 sent_ = 0;
};

}  // namespace ckjit::tile
