// Stores a warp's strip to a result that the copy engine cannot write.
#pragma once

#include "common/straddling.h"
#include "tile/sm90_strip.h"
#include "tile/shared_tile.h"

namespace ckjit::gemm {

using namespace tile;

// 16-bit results with contiguous rows are finished in registers, and leave shared memory by the
// copy engine or, if they are not aligned, row by row. For the others, the sums pass through it.
enum Stores { kByCopyEngine, kByRows, kSumsInVectors, kSumsOneByOne };

inline constexpr int kDirectBuffers = 2;

template <class Strip, Stores kStores> struct DirectStore : Strip {
  using Strip::epilogue, Strip::corner, Strip::rows, Strip::columns, Strip::row_of,
      Strip::column_of;
  static_assert(kStores == kByCopyEngine ||
                (!Strip::kTransposed && Strip::kLength % kBoxWidth == 0));

  bool spares_cache;

  template <class Sum, int kValues>
  CKJIT_INLINE void store(const Sum (&sums)[kValues], char* staging) const {
    if constexpr (kStores == kByRows) {
      constexpr int kBoxes = Strip::kLength / kBoxWidth;
      const u32 buffers = shared_address(staging);
      u32 words[kBoxes * kBoxWords];
#pragma unroll
      for (int first = 0; first < kBoxes; first += kDirectBuffers) {
        const int column = first * kBoxWidth, boxes = lesser(kBoxes - first, kDirectBuffers);
        if (rows <= 0 || column >= columns) break;
#pragma unroll
        for (int box = 0; box < boxes; ++box) {
          Strip::template finish<1>(sums, first + box, words);
          stage_box(words + (first + box) * kBoxWords, buffers + box * kBoxBytes);
        }
        sync_wave();
        write_rows(buffers, column, boxes);
        sync_wave();
      }
    } else if constexpr (kStores != kByCopyEngine) {
      constexpr int kWidth =
          kStores == kSumsInVectors ? kVectorWidth<typename Strip::Epilogue::Out> : 1;
      for_each_run<kWidth>(sums, staging, [&](int row, int column, const Array<Sum, kWidth>& run) {
        epilogue.store(corner.moved(row, column), run);
      });
    }
  }

 private:
  // Calls visit(row, column, sums) for each run inside the result. Neighbouring lanes get
  // neighbouring runs, and the loop stays rolled, however much code `visit` is.
  template <int kWidth, class Sum, int kValues, class Visit>
  CKJIT_INLINE void for_each_run(const Sum (&sums)[kValues], char* staging, Visit visit) const {
    const SharedTile<Sum, 16, kBoxWidth> box{staging};
    static_assert(box.kBytes == kDirectBuffers * kBoxBytes);
    constexpr int kAcross = kBoxWidth / kWidth, kBoxValues = kBoxWidth / 2;
#pragma unroll
    for (int first = 0; first < kValues; first += kBoxValues) {
#pragma unroll
      for (int i = 0; i < kBoxValues; i += 2) {
        box.write(row_of(i), column_of(i), Array<Sum, 2>{{sums[first + i], sums[first + i + 1]}});
      }
      sync_wave();
#pragma unroll 2
      for (int run = lane(); run < lesser(rows, 16) * kAcross; run += kWaveSize) {
        const int row = u32(run) / kAcross, column = u32(run) % kAcross * kWidth;
        if (2 * first + column < columns)
          visit(row, 2 * first + column, box.template read<kWidth>(row, column));
      }
      sync_wave();
    }
  }

  // A row goes out as aligned vectors, with single elements before and after them. Rows eight apart
  // are equally far from alignment, and have the same swizzle.
  CKJIT_INLINE void write_rows(u32 buffers, int first_column, int boxes) const {
    const u32 lanes_in_row = 8 * boxes, chunk = lane() % lanes_in_row;
    const u32 length = lesser(columns - first_column, boxes * kBoxWidth);
    const auto staged = [&](u32 row, u32 chunk) {
      return swizzled(buffers + chunk / 8 % kDirectBuffers * kBoxBytes, row, chunk % 8);
    };
    u16* const top = reinterpret_cast<u16*>(epilogue.c.template at<true>(corner)) + first_column;
#pragma unroll 2
    for (int first = 0; first < 8; first += kWaveSize / lanes_in_row) {
      const int row = first + lane() / lanes_in_row;
      u16* const to = top + row * epilogue.c.row_stride;
      const u32 head = lesser(-misalignment(to) % 16 / 2, length),
                tail = length - (length - head) % 8;
      const u32 low = staged(row, chunk), high = staged(row, chunk + 1);
#pragma unroll
      for (int down = 0; down < 16; down += 8) {
        u16* const line = to + down * epilogue.c.row_stride;
        const Straddling<u16> both{sm90::load_shared_128(low + down * 128),
                                   sm90::load_shared_128(high + down * 128)};
        const auto vector = both.from_byte(2 * head);
        if (row + down < rows && head + 8 * chunk < tail) {
          if (spares_cache) vector.stream_to(line + head + 8 * chunk);
          else vector.store(line + head + 8 * chunk);
        }
#pragma unroll
        for (u32 done = 0; done < 16; done += lanes_in_row) {
          const u32 edge = done + chunk, column = edge < 8 ? edge : tail + edge - 8;
          const u16 element =
              sm90::load_shared_16(staged(row, column / 8) + column % 8 * 2 + down * 128);
          if (row + down < rows && column < (edge < 8 ? head : length)) line[column] = element;
        }
      }
    }
  }
};

}  // namespace ckjit::gemm
