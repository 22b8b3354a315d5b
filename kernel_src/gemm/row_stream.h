// A lane's rows of one operand, on their way from global memory to the matrix instruction.
#pragma once

#include "common/straddling.h"
#include "tile/access.h"

namespace ckjit::gemm {

using namespace tile;

// A step is kRun consecutive k of each row. Whatever lies past an edge is loaded from the edge
// instead, so that no load needs a guard. Only a step with kRagged may pass the end of k.
template <class Source, class Direct, Access kAccess, int kRepeats, int kRun> class RowStream {
  static constexpr int kWidth = kVectorWidth<Source>, kVectors = kRun / kWidth;
  static constexpr int kRows = kRepeats * Direct::kRows;
  using Operand = typename Direct::Mma::Operand;
  using Loaded = Vector<Source, kWidth>;
  using Held = Choose<kAccess == kAligned, Loaded,
                      Choose<kAccess == kUnaligned, Straddling<Source>, Array<Source, kWidth>>>;
  using Step = Array<Array<Held, kVectors>, kRows>;

 public:
  static constexpr int kPieces = kRun / Direct::kDepth;
  using Fragments = Array<typename Direct::Fragment, kPieces>;

  RowStream() = default;
  CKJIT_INLINE RowStream(const Source* origin, i64 row_stride, i64 k_stride, int rows, int depth)
      : k_stride_(k_stride), depth_(depth) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row =
          i / Direct::kRows * 16 + Direct::row(threadIdx.x % kWaveSize, i % Direct::kRows);
      rows_[i] = origin + lesser(row, rows - 1) * row_stride;
    }
  }

  // kOnce says that no other block reads these rows.
  template <bool kRagged, bool kOnce> CKJIT_INLINE Step load(int k) const {
    return array_of<kRows>([&](int row) {
      return array_of<kVectors>(
          [&](int i) { return fetch<kRagged, kOnce>(rows_[row], k + i * kWidth); });
    });
  }

  template <bool kRagged>
  CKJIT_INLINE Fragments fragments(const Step& step, int repeat, int k) const {
    Fragments fragments;
#pragma unroll
    for (int i = 0; i < Direct::kRows; ++i) {
      const int row = repeat * Direct::kRows + i;
      const auto run = bit_cast<Array<Source, kRun>>(array_of<kVectors>([&](int at) {
        const Loaded vector = settled(step[row][at], rows_[row]);
        return kRagged ? cut_off(vector, lesser(depth_ - k - at * kWidth, kWidth)) : vector;
      }));
      const auto pieces = bit_cast<Array<Vector<Operand, Direct::kDepth>, kPieces>>(widened(run));
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) fragments[piece][i] = pieces[piece];
    }
    return fragments;
  }

 private:
  template <bool kRagged, bool kOnce> CKJIT_INLINE Held fetch(const Source* row, int k) const {
    const int first = kRagged ? lesser(k, (depth_ - 1) & -kWidth) : k;
    const int count = kRagged ? lesser(depth_ - first, kWidth) : kWidth;
    if constexpr (kAccess == kAligned) {
      const auto* from = reinterpret_cast<const Bits128*>(row + first);
      return {kOnce ? load_from_run(from) : *from};
    } else if constexpr (kAccess == kUnaligned) {
      const u32 offset = misalignment(row);
      return Held::load(row - offset / sizeof(Source) + first, offset, count);
    } else {
      return array_of<kWidth>(
          [&](int i) { return row[(first + lesser(i, count - 1)) * k_stride_]; });
    }
  }

  static CKJIT_INLINE Loaded settled(const Held& held, const Source* row) {
    if constexpr (kAccess == kAligned) return held;
    else if constexpr (kAccess == kUnaligned) return held.from_byte(misalignment(row));
    else return Loaded::pack(held);
  }

  static CKJIT_INLINE Array<Operand, kRun> widened(const Array<Source, kRun>& run) {
    if constexpr (kSame<Source, Operand>) return run;
    else return array_of<kRun>([&](int i) { return convert<Operand>(run[i]); });
  }

  const Source* rows_[kRows];
  i64 k_stride_;
  int depth_;
};

}  // namespace ckjit::gemm
