// Writes the 16 rows of a tile that one warp of the Hopper kernel holds.
#pragma once

#include "arch/sm90_copy.h"
#include "gemm/finish.h"

namespace ckjit::gemm {

inline constexpr int kStagingColumns = 64, kStagingBytes = 16 * kStagingColumns * 2,
                     kStagingBuffers = 2;

// 16-bit results with contiguous rows pass through shared memory, and leave it by the copy engine
// or, if they are not aligned, row by row. Others are stored as they are held.
enum Stores { kByCopyEngine, kByRows, kInPairs, kOneByOne };

template <class Finisher, Stores kStores> struct WarpRows {
  using At = typename Finisher::At;
  using Out = typename Finisher::Out;
  // The adjacent values that are finished together.
  static constexpr int kRun = kStores == kByCopyEngine || kStores == kInPairs ? 2 : 1;

  const Finisher& finisher;
  At corner;
  int rows, columns;  // From the corner to the result's edges. There may be no rows.

  static CKJIT_INLINE int lane() { return threadIdx.x % kWaveSize; }
  static CKJIT_INLINE int row_of(int i) { return lane() / 4 + i / 2 % 2 * 8; }
  static CKJIT_INLINE int column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

  // Calls visit(row, column, i) for each run of values from i that starts inside the result.
  template <int kValues, int kLength, class Visit>
  CKJIT_INLINE void for_each_run(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kValues; i += kLength) {
      if (row_of(i) < rows && column_of(i) < columns) visit(row_of(i), column_of(i), i);
    }
  }

  // `stores` counts the boxes that the warp has staged.
  template <class Sum, int kValues> CKJIT_INLINE void store(const Sum (&sums)[kValues],
                                                            const sm90::TensorMap& map, u32 staging,
                                                            u32& stores) const {
    if (rows <= 0) return;
    if constexpr (kStores == kInPairs || kStores == kOneByOne) {
      for_each_run<kValues, kRun>([&](int row, int column, int i) {
        finisher.store(corner.moved(row, column),
                       array_of<kRun>([&](int j) { return sums[i + j]; }));
      });
    } else {
#pragma unroll
      for (int box = 0; box < 2 * kValues / kStagingColumns; ++box) {
        if (box * kStagingColumns >= columns) break;
        const auto values = finish_box(sums, box * kStagingColumns / 2);
        const u32 buffer = staging + stores++ % kStagingBuffers * kStagingBytes;
        if (kStores == kByCopyEngine && lane() == 0) sm90::wait_for_stores<kStagingBuffers - 1>();
        sync_wave();
        stage(values, buffer);
        if constexpr (kStores == kByCopyEngine) send(map, buffer, box * kStagingColumns);
        else write_rows(buffer, box * kStagingColumns);
      }
    }
  }

 private:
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
      return finisher.scaled(place(run),
                             array_of<kRun>([&](int j) { return sums[first + run * kRun + j]; }));
    });
    if (finisher.beta.value != 0) {
      box = array_of<kBoxRuns>([&](int run) { return finisher.with_c(place(run), box[run]); });
    }
    return array_of<kBoxRuns>([&](int run) { return finisher.completed(place(run), box[run]); });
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
    if (lane() == 0)
      sm90::store_box(map, corner.column + column, corner.row, corner.batch[0], buffer);
  }

  CKJIT_INLINE void write_rows(u32 buffer, int first_column) const {
    sync_wave();
    u16* top = reinterpret_cast<u16*>(finisher.c.template at<true>(corner)) + first_column + lane();
#pragma unroll
    for (int half = 0; half < kStagingColumns; half += kWaveSize) {
      const int column = half + lane();
      const auto elements = array_of<16>([&](int row) {
        return sm90::load_shared_16(swizzled(buffer, row, column / 8) + column % 8 * 2);
      });
      if (first_column + column >= columns) break;
#pragma unroll
      for (int row = 0; row < 16; ++row) {
        if (row < rows) top[row * finisher.c.row_stride + half] = elements[row];
      }
    }
  }
};

}  // namespace ckjit::gemm
