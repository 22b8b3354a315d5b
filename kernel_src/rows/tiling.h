// For an operation that measures each row, and then writes it. ckjit/rows/operation.py plans it.
//
// kParts threads hold a row in their registers, so each input is read once. Of a longer row they
// measure every chunk, then write from the last to the first, reading all but the last again.
// With too few such rows to fill the chip, the blocks along the grid's y split each, in two calls.
//
// A Measure has a State, for which all zeros stand for no element; merge(a, b); and
// absorb(state, share, values).
#pragma once

#include "common/block_reduce.h"
#include "common/cascade.h"
#include "common/grid.h"
#include "rows/share.h"
#include "rows/short_rows.h"

namespace ckjit::rows {

enum Pass { kResident, kChunked, kMeasureSplit, kWriteSplit };

// One thread's part in a row, and the chunk of it that is in its registers.
template <class Tiling> struct Row {
  using Mine = Share<Tiling>;
  using Values = typename Mine::Values;
  using Count = typename Tiling::Count;
  static constexpr Pass kPass = Tiling::kPass;

  const Tiling& tiling;
  int part;
  Count start, end, chunk;
  Count own_row, row;  // Threads past the last row measure it again, and store nothing.
  typename Tiling::Columns::Offsets offsets;

  CKJIT_INLINE Mine share() const {
    const int inside = lesser<Count>(end - chunk, Mine::kChunk), first = part * Tiling::kWidth;
    return {tiling.columns, offsets, chunk + first, inside - first};
  }

  // True for one thread of this block's part of the row.
  CKJIT_INLINE bool leads() const { return part == 0 && own_row < tiling.row_count; }

  // This thread's state. `values` are those of the chunk in its registers, before and after.
  template <class Measure, class State, class Read>
  CKJIT_INLINE State measure(Values& values, Read read, const State* partials) {
    State state{};
    if constexpr (kPass == kWriteSplit) {
      for (Count split = part; split < gridDim.y; split += Tiling::kParts) {
        state = Measure::merge(state, partials[row * gridDim.y + split]);
      }
    } else {
      Cascade<Tiling::kCascades, Measure, State> cascade(state);
      Measure::absorb(state, share(), values);
      while (kPass != kResident && end - chunk > Mine::kChunk) {
        cascade.step(state);
        chunk += Mine::kChunk;
        values = read(share());
        Measure::absorb(state, share(), values);
      }
      cascade.finish(state);
    }
    return state;
  }

  // The state of all the row's threads. The first call of a split ends with this.
  template <class Measure, class State>
  CKJIT_INLINE State merge(State state, State* partials) const {
    constexpr int kStride = Tiling::kStride, kParts = Tiling::kParts;
    state = merge_in_block<Measure, Tiling::kThreads, kStride>(state, kParts);
    state = agreed<kStride>(state, kParts);
    if (kPass == kMeasureSplit && leads()) partials[row * gridDim.y + blockIdx.y] = state;
    return state;
  }

  // Calls write(share) for each chunk, with `values` holding it.
  template <class Read, class Write>
  CKJIT_INLINE void write_chunks(Values& values, Read read, Write write) {
    while (true) {
      write(share());
      if (kPass == kResident || chunk == start) break;
      chunk -= Mine::kChunk;
      values = read(share());
    }
  }

  template <int kArray, class Element>
  CKJIT_INLINE void store(const Mine& mine, Element* array, const Values& values) const {
    if constexpr (Tiling::kGathersShortRows && kGiven<Element>) {
      store_short_rows<Tiling::kThreads, Tiling::kParts>(array, own_row, tiling.row_count,
                                                         tiling.length, values);
    } else if (own_row < tiling.row_count) {
      mine.template store<kArray>(array, values);
    }
  }
};

// A kernel's first argument. kSteps has one for each array that the axes have a stride in.
//
// Config has Real, Offset, kPass, kRowRank, kColumnRank, kThreads, kParts, kItems, kWidth, and
//   kSureItems         every row that the kernel is chosen for reaches past so many
//   kStride            how far apart a row's threads lie: not 1 if neighbours are of other rows
//   kSparesCache       the result fits in the cache, if the inputs do not push it out
//   kGathersShortRows, kCascades, kGridIsTooSmall
template <class Config, Step... kSteps> struct RowTiling : Config {
  using Offset = typename Config::Offset;
  using Count = CountOf<Offset>;
  using Columns = Axes<Offset, Config::kColumnRank, sizeof...(kSteps)>;

  Axes<Offset, Config::kRowRank, sizeof...(kSteps)> rows;
  Columns columns;
  Count row_count, length, split_length;

  static CKJIT_INLINE constexpr Step step(int array) {
    constexpr Step kAll[] = {kSteps...};
    return kAll[array];
  }

  // Calls visit(row) for each row that this thread has a part in.
  template <class Visit> CKJIT_INLINE void for_each_row(Visit visit) const {
    constexpr int kStride = Config::kStride, kParts = Config::kParts;
    constexpr int kChunk = Share<RowTiling>::kChunk;
    const int part = threadIdx.x / kStride % kParts;
    const int slot = threadIdx.x / (kStride * kParts) * kStride + threadIdx.x % kStride;
    const Count start = Config::kPass == kResident ? 0 : blockIdx.y * split_length;
    const Count end = Config::kPass == kResident ? length : lesser(length, start + split_length);
    const Count skipped = Config::kPass == kWriteSplit ? (end - start - 1) / kChunk * kChunk : 0;

    const Count rows_per_block = Config::kThreads / kParts;
    for_each_piece<Config::kGridIsTooSmall>(row_count, rows_per_block, [&](Count base) {
      const Count row = lesser<Count>(base + slot, row_count - 1);
      visit(Row<RowTiling>{*this, part, start, end, start + skipped, base + slot, row,
                           rows.offsets(row)});
    });
  }
};

}  // namespace ckjit::rows
