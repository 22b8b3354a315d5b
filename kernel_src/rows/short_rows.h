// Stores rows so short that their threads, side by side, cover less than a sector. Stored as they
// are held, each sector would be written several times, so a wave gathers its rows in shared memory
// and stores them as one run. They must follow each other in the array.
#pragma once

#include "common/vector.h"

namespace ckjit::rows {

// `row` is this thread's own, which may lie past the last.
template <int kThreads, int kParts, class Element, class Count, class Real, int kItems, int kWidth>
CKJIT_INLINE void store_short_rows(Element* array, Count row, Count row_count, int length,
                                   const Array<Array<Real, kWidth>, kItems>& values) {
  using Piece = Vector<Element, kWidth>;
  __shared__ Piece staged[kThreads / kWaveSize][kWaveSize * kItems];
  Piece* of_wave = staged[threadIdx.x / kWaveSize];
  const int lane = threadIdx.x % kWaveSize, pieces = length / kWidth;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int along = item * kParts + lane % kParts;
    const auto narrow = array_of<kWidth>([&](int i) { return convert<Element>(values[item][i]); });
    if (along < pieces) of_wave[lane / kParts * pieces + along] = Piece::pack(narrow);
  }
  sync_wave();
  const Count first_row = lesser(row - lane / kParts, row_count);
  const int stored = lesser<Count>(row_count - first_row, kWaveSize / kParts) * pieces;
  Piece* run = reinterpret_cast<Piece*>(array + first_row * length);
#pragma unroll
  for (int at = 0; at < kItems * kWaveSize; at += kWaveSize) {
    if (at + lane < stored) run[at + lane] = of_wave[at + lane];
  }
  sync_wave();  // The next call writes `staged` again.
}

}  // namespace ckjit::rows
