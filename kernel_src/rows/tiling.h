// For an operation that measures each row, and then writes it. ckjit/rows/operation.py plans it.
//
// kParts threads hold a row in their registers, so each input is read once. Of a longer row they
// measure every chunk, then write from the last to the first, reading all but the last again.
// With too few such rows to fill the chip, the blocks along the grid's y split each, in two calls.
// More parts than a block has threads make a cluster. On the cpu, a block may be one thread.
//
// A Measure has a State, identity(), merge(a, b) and absorb(state, share, held). `held` is whatever
// read(share) gives.
#pragma once

#include "common/block_reduce.h"
#include "common/cascade.h"
#include "common/grid.h"
#include "rows/cluster.h"
#include "rows/row_loop.h"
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
  Count edge;
  bool has_edge;  // It goes with the first chunk.

  CKJIT_INLINE Mine share() const {
    const int inside = lesser<Count>(end - chunk, Mine::kChunk), first = part * Tiling::kWidth;
    return {tiling.columns, offsets, chunk + first,
            inside - first, edge,    has_edge && chunk == start};
  }

  CKJIT_INLINE bool exists() const { return Mine::kIsLoop || own_row < tiling.row_count; }

  // True for one thread of this block's part of the row.
  CKJIT_INLINE bool leads() const { return part == 0 && exists(); }

  // This thread's state. `held` is of the chunk in its registers, before and after.
  template <class Measure, class Held, class Read, class State>
  CKJIT_INLINE State measure(Held& held, Read read, const State* partials) {
    State state = Measure::identity();
    if constexpr (kPass == kWriteSplit) {
      for (Count split = part; split < gridDim.y; split += Tiling::kParts) {
        state = Measure::merge(state, partials[row * gridDim.y + split]);
      }
    } else if constexpr (Mine::kIsLoop) {
      state = RowLoop<Tiling>{tiling, offsets}.template measure<Measure>(read);
    } else {
      Cascade<Tiling::kCascades, Measure, State> cascade(state);
      Measure::absorb(state, share(), held);
      while (kPass != kResident && end - chunk > Mine::kChunk) {
        cascade.step(state);
        chunk += Mine::kChunk;
        held = read(share());
        Measure::absorb(state, share(), held);
      }
      cascade.finish(state);
    }
    return state;
  }

  // The state of all the row's threads. The first call of a split ends with this.
  template <class Measure, class State>
  CKJIT_INLINE State merge(State state, State* partials) const {
    if constexpr (Mine::kIsLoop) return state;
    constexpr int kStride = Tiling::kStride, kParts = Tiling::kParts / Tiling::kBlocks;
    state = merge_in_block<Measure, Tiling::kThreads, kStride>(state, kParts);
    state = Cluster<Tiling::kBlocks>::template merge<Measure>(agreed<kStride>(state, kParts));
    if (kPass == kMeasureSplit && leads()) partials[row * gridDim.y + blockIdx.y] = state;
    return state;
  }

  // Calls write(share) for each chunk, with `held` holding it.
  template <class Held, class Read, class Write>
  CKJIT_INLINE void write_chunks(Held& held, Read read, Write write) {
    if constexpr (Mine::kIsLoop) return RowLoop<Tiling>{tiling, offsets}.write(held, read, write);
    while (true) {
      write(share());
      if (kPass == kResident || chunk == start) break;
      chunk -= Mine::kChunk;
      held = read(share());
    }
  }

  template <int kArray, class Element>
  CKJIT_INLINE void store(const Mine& mine, Element* array, const Values& values) const {
    if constexpr (Tiling::kGathersShortRows && kGiven<Element>) {
      store_short_rows<Tiling::kThreads, Tiling::kParts>(array, own_row, tiling.row_count,
                                                         tiling.length, values);
    } else {
      mine.template store<kArray>(array, values, exists());
    }
  }
};

// A kernel's first argument. kSteps has one for each array that the axes have a stride in.
//
// Config has Real, Offset, kPass, kRowRank, kColumnRank, kThreads, kParts, kItems, kWidth, and
//   kSureItems         every row that the kernel is chosen for reaches past so many
//   kStride            how far apart a row's threads lie: not 1 if neighbours are of other rows
//   kSparesCache       the result fits in the cache, if the inputs do not push it out
//   kAlignment         with kPeels: of a row's first vector in the first array, in elements
//   kGathersShortRows, kCascades, kGridIsTooSmall
template <class Config, Step... kSteps> struct RowTiling : Config {
  using Offset = typename Config::Offset;
  using Count = CountOf<Offset>;
  using Columns = Axes<Offset, Config::kColumnRank, sizeof...(kSteps)>;
  static constexpr int kBlocks = kMax<1, Config::kParts / Config::kThreads>;  // To a row.
  static constexpr bool kHasVectorLoops = Config::kThreads == 1;

  Axes<Offset, Config::kRowRank, sizeof...(kSteps)> rows;
  Columns columns;
  Count row_count, length, split_length;

  static CKJIT_INLINE constexpr Step step(int array) {
    constexpr Step kAll[] = {kSteps...};
    return kAll[array];
  }

  // This thread's place among those of its row, and that row's among the block's.
  static CKJIT_INLINE int part() {
    if (kBlocks > 1) return blockIdx.x % kBlocks * Config::kThreads + threadIdx.x;
    return threadIdx.x / Config::kStride % Config::kParts;
  }
  static CKJIT_INLINE int slot() {
    constexpr int kStride = Config::kStride;
    const int abreast = kTrades ? Lanes::row() : threadIdx.x % kStride;
    return threadIdx.x / (kStride * Config::kParts) * kStride + abreast;
  }

  // Calls visit(row) for each row that this thread has a part in.
  template <class Visit> CKJIT_INLINE void for_each_row(Visit visit) const {
    if constexpr (kBlocks > 1) {
      Cluster<kBlocks>::prepare();
      visit(row_at(blockIdx.x / kBlocks));
    } else if constexpr (kHasVectorLoops && !Config::kGridIsTooSmall) {
      const auto own = Stretch::of(row_count, blockIdx.x, gridDim.x);
      for (Count row = own.first; row < own.end; ++row) visit(row_at(row));
    } else {
      const Count rows_per_block = Config::kThreads / Config::kParts;
      for_each_piece<Config::kGridIsTooSmall>(row_count, rows_per_block,
                                              [&](Count base) { visit(row_at(base + slot())); });
    }
  }

 private:
  using Lanes = AcrossRows<Config::kStride>;
  static constexpr bool kTrades = ((kSteps == kAcrossRows) || ...);

  CKJIT_INLINE Row<RowTiling> row_at(Count own_row) const {
    constexpr int kChunk = Share<RowTiling>::kChunk;
    constexpr bool kPeels = Config::kPeels, kIsResident = Config::kPass == kResident;
    // Past the end, lanes that share vectors still take a row each.
    const int from_end = kTrades ? kRowsInVector - Lanes::row_in_vector() : 1;
    const Count row = lesser<Count>(own_row, row_count - from_end), mine = part();
    const auto offsets = rows.offsets(row);
    // Whole vectors lie between these two columns.
    const Count lead = kPeels ? (0 - Count(offsets[0])) % Config::kAlignment : 0;
    const Count last = kPeels ? length - (length - lead) % Config::kWidth : length;
    const Count edge = kPeels && mine < lead ? mine : mine - lead + last;

    Count start = kIsResident ? lead : lead + blockIdx.y * split_length;
    if (kPeels) start = lesser(start, last);
    const Count end = kIsResident ? last : lesser(last, start + split_length);
    const bool starts_at_end = Config::kPass == kWriteSplit && end > start;
    const Count chunk = starts_at_end ? start + (end - start - 1) / kChunk * kChunk : start;
    const bool has_edge = kPeels && blockIdx.y == 0 && edge < length;
    return {*this, int(mine), start, end, chunk, own_row, row, offsets, edge, has_edge};
  }
};

}  // namespace ckjit::rows
