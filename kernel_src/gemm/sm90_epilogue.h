// Writes the 16 rows of a tile that one warp of the Hopper kernel holds.
#pragma once

#include "arch/sm90_copy.h"
#include "common/straddling.h"
#include "tile/epilogue.h"
#include "tile/shared_tile.h"

namespace ckjit::gemm {

using namespace tile;

inline constexpr int kStagingColumns = 64, kStagingBytes = 16 * kStagingColumns * 2,
                     kStagingBuffers = 2;

// 16-bit results with contiguous rows are finished in registers, and leave shared memory by the
// copy engine or, if they are not aligned, row by row. For the others, the sums pass through it.
enum Stores { kByCopyEngine, kByRows, kSumsInVectors, kSumsOneByOne };

template <class Epilogue, Stores kStores> struct WarpRows {
  using At = typename Epilogue::At;
  using Out = typename Epilogue::Out;
  // The adjacent values that are finished together.
  static constexpr int kRun = kStores == kByCopyEngine ? 2 : 1;

  const Epilogue& epilogue;
  At corner;
  int rows, columns;  // From the corner to the result's edges. There may be no rows.

  static CKJIT_INLINE int lane() { return threadIdx.x % kWaveSize; }
  static CKJIT_INLINE int row_of(int i) { return lane() / 4 + i / 2 % 2 * 8; }
  static CKJIT_INLINE int column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

  // Rows of partial results are padded to whole vectors.
  template <class Sum, int kValues>
  CKJIT_INLINE void store_partial(const Sum (&sums)[kValues], Sum* to, i64 pitch) const {
#pragma unroll
    for (int i = 0; i < kValues; i += 2) {
      if (row_of(i) < rows && column_of(i) < columns)
        Vector<Sum, 2>::pack({{sums[i], sums[i + 1]}}).store(to + row_of(i) * pitch + column_of(i));
    }
  }

  // `stores` counts the boxes that the warp has staged.
  template <class Sum, int kValues> CKJIT_INLINE void store(const Sum (&sums)[kValues],
                                                            const sm90::TensorMap& map,
                                                            char* staging, u32& stores) const {
    if constexpr (kStores == kSumsInVectors || kStores == kSumsOneByOne) {
      constexpr int kWidth = kStores == kSumsInVectors ? kVectorWidth<Out> : 1;
      for_each_run<kWidth>(sums, staging, [&](int row, int column, const Array<Sum, kWidth>& run) {
        epilogue.store(corner.moved(row, column), run);
      });
    } else if constexpr (kStores == kByRows) {
      constexpr int kBoxes = 2 * kValues / kStagingColumns;
      const u32 buffers = shared_address(staging);
#pragma unroll
      for (int first = 0; first < kBoxes; first += kStagingBuffers) {
        const int column = first * kStagingColumns, boxes = lesser(kBoxes - first, kStagingBuffers);
        if (rows <= 0 || column >= columns) break;
#pragma unroll
        for (int box = 0; box < boxes; ++box) {
          stage(finish_box(sums, (first + box) * kStagingColumns / 2),
                buffers + box * kStagingBytes);
        }
        sync_wave();
        write_rows(buffers, column, boxes);
        sync_wave();
      }
    } else {
#pragma unroll
      for (int box = 0; box < 2 * kValues / kStagingColumns; ++box) {
        if (rows <= 0 || box * kStagingColumns >= columns) break;
        const auto values = finish_box(sums, box * kStagingColumns / 2);
        const u32 buffer = shared_address(staging) + stores++ % kStagingBuffers * kStagingBytes;
        sm90::wait_for_stores<kStagingBuffers - 1>();
        sync_wave();
        stage(values, buffer);
        send(map, buffer, box * kStagingColumns);
      }
    }
  }

  // Asks for the scales, the bias and the inputs that rows share, while the tile is multiplied.
  CKJIT_INLINE void prefetch(int tile_columns) const {
    const int column = lesser(lane() * tile_columns / kWaveSize, columns - 1);
    if (rows <= 0) return;
    epilogue.for_each_shared(corner.moved(lesser(lane() % 16, rows - 1), column),
                             [](const void* address) { sm90::prefetch_to_l1(address); });
  }

 private:
  // Calls visit(row, column, sums) for each run inside the result. Neighbouring lanes get
  // neighbouring runs, and the loop stays rolled, however much code `visit` is.
  template <int kWidth, class Sum, int kValues, class Visit>
  CKJIT_INLINE void for_each_run(const Sum (&sums)[kValues], char* staging, Visit visit) const {
    const SharedTile<Sum, 16, kStagingColumns> box{staging};
    static_assert(box.kBytes == kStagingBuffers * kStagingBytes);
    constexpr int kAcross = kStagingColumns / kWidth, kBoxValues = kStagingColumns / 2;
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

  static constexpr int kBoxRuns = kStagingColumns / 2 / kRun;
  using Box = Array<Array<float, kRun>, kBoxRuns>;

  // What lies outside the result is finished as if at its edge, and never stored.
  template <class Sum, int kValues>
  CKJIT_INLINE Box finish_box(const Sum (&sums)[kValues], int first) const {
    const auto place = [&](int run) {
      const int i = first + run * kRun;
      return corner.moved(lesser(row_of(i), rows - 1), lesser(column_of(i), columns - kRun));
    };
    Box box = array_of<kBoxRuns>([&](int run) {
      return epilogue.scaled(place(run),
                             array_of<kRun>([&](int j) { return sums[first + run * kRun + j]; }));
    });
    if (epilogue.beta.value != 0) {
      box = array_of<kBoxRuns>([&](int run) { return epilogue.with_c(place(run), box[run]); });
    }
    return array_of<kBoxRuns>([&](int run) { return epilogue.completed(place(run), box[run]); });
  }

  static CKJIT_INLINE u32 swizzled(u32 buffer, u32 row, u32 chunk) {
    return buffer + row * 128 + (chunk ^ row % 8) * 16;
  }

  static CKJIT_INLINE void stage(const Box& box, u32 buffer) {
    const auto value = [&](int i) { return box[i / kRun][i % kRun]; };
#pragma unroll
    for (int square = 0; square < kStagingColumns / 16; ++square) {
      u32 words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = sm90::pack_pair<Out>(value(square * 8 + 2 * i), value(square * 8 + 2 * i + 1));
      }
      sm90::store_matrices(swizzled(buffer, lane() % 16, square * 2 + lane() / 16), words);
    }
  }

  // The copy finishes on its own, while the warp is already on its next tile.
  CKJIT_INLINE void send(const sm90::TensorMap& map, u32 buffer, int column) const {
    sm90::publish_to_copy_engine();
    sync_wave();
    if (sm90::is_elected())
      sm90::store_box(map, corner.column + column, corner.row, corner.batch[0], buffer);
  }

  // A row goes out as aligned vectors, with single elements before and after them. Rows eight apart
  // are equally far from alignment, and have the same swizzle.
  CKJIT_INLINE void write_rows(u32 buffers, int first_column, int boxes) const {
    const u32 lanes_in_row = 8 * boxes, chunk = lane() % lanes_in_row;
    const u32 length = lesser(columns - first_column, boxes * kStagingColumns);
    const auto staged = [&](u32 row, u32 chunk) {
      return swizzled(buffers + chunk / 8 % kStagingBuffers * kStagingBytes, row, chunk % 8);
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
        if (row + down < rows && head + 8 * chunk < tail) vector.store(line + head + 8 * chunk);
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
