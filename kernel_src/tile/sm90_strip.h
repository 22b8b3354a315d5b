// The sums that one warp of Hopper's kernel holds, and their way to 16-bit results.
#pragma once

#include "arch/schedule.h"
#include "arch/sm90_copy.h"
#include "tile/epilogue.h"

namespace ckjit::tile {

// Results are staged in boxes of 16 lines of 64, under the copy engine's swizzle. A lane has 16
// words of each, which are four squares of 16 by 16.
inline constexpr int kBoxWidth = 64, kBoxLines = 16, kBoxBytes = kBoxLines * kBoxWidth * 2;
inline constexpr int kBoxWords = 16, kSquareWords = 4;

CKJIT_INLINE int lane() { return threadIdx.x % kWaveSize; }

CKJIT_INLINE u32 swizzled(u32 box, u32 line, u32 chunk) {
  return box + line * 128 + (chunk ^ line % 8) * 16;
}

CKJIT_INLINE void stage_box(const u32* words, u32 box) {
#pragma unroll
  for (int square = 0; square < kBoxWidth / 16; ++square) {
    sm90::store_matrices<false>(swizzled(box, lane() % 16, square * 2 + lane() / 16),
                                words + square * kSquareWords);
  }
}

// 16 rows of kLength results or, if kTransposed, 16 columns. A gate's sums follow the product's.
template <class FusedEpilogue, int kLengthOfStrip, bool kIsTransposed, int kProducts,
          bool kHasBeta = true>
struct Strip {
  using Epilogue = FusedEpilogue;
  using At = typename Epilogue::At;
  static constexpr int kLength = kLengthOfStrip, kValues = kLength / 2;
  static constexpr bool kTransposed = kIsTransposed;

  const Epilogue& epilogue;
  At corner;
  int rows, columns;  // From the corner to the result's edges, which may lie before it.

  static CKJIT_INLINE int row_of(int i, int own = lane()) {
    return kTransposed ? along(i, own) : across(i, own);
  }
  static CKJIT_INLINE int column_of(int i, int own = lane()) {
    return kTransposed ? across(i, own) : along(i, own);
  }

  // Asks for the scales, the bias and the inputs that rows share, while the tile is multiplied.
  CKJIT_INLINE void prefetch() const {
    const int far = lane() * kLength / kWaveSize, near = lane() % 16;
    epilogue.for_each_shared(corner.moved(lesser(kTransposed ? far : near, rows - 1),
                                          lesser(kTransposed ? near : far, columns - 1)),
                             [](const void* address) { sm90::prefetch_to_l1(address); });
  }

  // Rows of partial results are padded to whole vectors.
  template <class Sum> CKJIT_INLINE void store_partial(const Sum* sums, Sum* to, i64 pitch) const {
    constexpr int kRun = kTransposed ? 1 : 2;
    const int own = opaque_lane();
#pragma unroll
    for (int i = 0; i < kValues; i += kRun) {
      if (i % 16 == 0 && along(i, 0) >= (kTransposed ? rows : columns)) break;
      const int row = row_of(i, own), column = column_of(i, own);
      if (row < rows && column < columns)
        Vector<Sum, kRun>::pack(run_of<kRun>(sums, i)).store(to + row * pitch + column);
    }
  }

  // Finishes a box into `words`, which has room for the whole strip. What lies outside the result
  // is finished as if at its edge. kRun adjacent columns go together.
  template <int kRun, class Sum>
  CKJIT_INLINE void finish(const Sum* sums, int box, u32* words) const {
    constexpr int kRuns = 2 * kBoxWords / kRun;
    const auto first = [&](int run) { return lesser((box * kRuns + run) * kRun, kValues - kRun); };
    int own = opaque_lane();
    const auto place = [&](int run) {
      return corner.moved(lesser(row_of(first(run), own), rows - 1),
                          lesser(column_of(first(run), own), columns - kRun));
    };
    auto runs = array_of<kRuns>([&](int run) {
      const auto scaled = epilogue.scaled(place(run), run_of<kRun>(sums, first(run)));
      if constexpr (kProducts == 1) return scaled;
      else return epilogue.gated(place(run), scaled, run_of<kRun>(sums, kValues + first(run)));
    });
    if (kHasBeta && __builtin_expect(epilogue.beta.value != 0, false)) {
      own = opaque_lane();
      runs = array_of<kRuns>([&](int run) { return epilogue.with_c(place(run), runs[run]); });
    }
    runs = array_of<kRuns>([&](int run) {
      if constexpr (kProducts == 1) return epilogue.completed(place(run), runs[run]);
      else return epilogue.expressed(place(run), runs[run]);
    });
    const auto value = [&](int i) { return runs[i / kRun][i % kRun]; };
#pragma unroll
    for (int i = 0; i < lesser(kBoxWords, kValues / 2 - box * kBoxWords); ++i) {
      words[box * kBoxWords + i] =
          sm90::pack_pair<typename Epilogue::Out>(value(2 * i), value(2 * i + 1));
    }
  }

 private:
  static CKJIT_INLINE int across(int i, int lane) { return lane / 4 + i / 2 % 2 * 8; }
  static CKJIT_INLINE int along(int i, int lane) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

  // The compiler would otherwise keep every value's place in registers, from tile to tile.
  static CKJIT_INLINE int opaque_lane() { return schedule::opaque(threadIdx.x) % kWaveSize; }

  template <int kRun, class Sum>
  static CKJIT_INLINE Array<Sum, kRun> run_of(const Sum* sums, int i) {
    return array_of<kRun>([&](int j) { return sums[i + j]; });
  }
};

}  // namespace ckjit::tile
