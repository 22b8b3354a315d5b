// A tile in shared memory with contiguous rows, swizzled against bank conflicts.
#pragma once

#include "common/vector.h"

namespace ckjit::gemm {

// Each 16-byte chunk of a row moves by an XOR with the row number, so that the same chunk of
// consecutive rows lies in different banks. kWrittenAcrossRows also keeps rows that are a vector
// apart out of each other's banks, since that is how a transposing loader writes.
template <class Type, int kRowCount, int kRowLength, bool kWrittenAcrossRows = false>
struct SharedTile {
  using Element = Type;
  static constexpr int kRows = kRowCount, kLength = kRowLength;
  static constexpr int kRowBytes = kLength * sizeof(Element), kBytes = kRows * kRowBytes;
  static constexpr int kChunk = kVectorWidth<Element>;
  static constexpr int kLineBytes = 4 * kSharedBanks;
  static constexpr int kRowsPerLine = kMax<1, kLineBytes / kRowBytes>;
  static constexpr int kSwizzledChunks = kMin<kRowBytes, kLineBytes> / 16;
  static constexpr int kPatternRows = kWrittenAcrossRows ? 64 : kSwizzledChunks * kRowsPerLine;
  static_assert(kRowBytes >= 32 && kRowBytes == kPowerOfTwoFactor<kRowBytes>);

  char* bytes;
  u32 first_row = 0;

  // The same tile, with rows counted from further down. Whole repeats of the swizzle pattern go
  // into the address, where a constant costs no register.
  CKJIT_INLINE SharedTile below(u32 rows) const {
    return {bytes + rows / kPatternRows * kPatternRows * kRowBytes,
            first_row + rows % kPatternRows};
  }

  // Elements stay adjacent only up to the end of their chunk.
  CKJIT_INLINE char* at(u32 row, u32 column) const {
    row += first_row;
    const u32 group = kWrittenAcrossRows ? row / 8 % 8 : 0;
    return bytes + (start_of(row) ^ start_of(group) % kLineBytes ^ column * u32(sizeof(Element)));
  }

  template <int kCount>
  CKJIT_INLINE void write(int row, int column, const Array<Element, kCount>& values) const {
    using Piece = Vector<Element, kMin<kCount, kChunk>>;
    const auto pieces = bit_cast<Array<Piece, kPieces<kCount>>>(values);
#pragma unroll
    for (int i = 0; i < kPieces<kCount>; ++i) pieces[i].store(at(row, column + i * kChunk));
  }

  template <int kCount> CKJIT_INLINE Array<Element, kCount> read(int row, int column) const {
    using Piece = Vector<Element, kMin<kCount, kChunk>>;
    Array<Piece, kPieces<kCount>> pieces;
#pragma unroll
    for (int i = 0; i < kPieces<kCount>; ++i) pieces[i] = Piece::load(at(row, column + i * kChunk));
    return bit_cast<Array<Element, kCount>>(pieces);
  }

  template <int kCount> static constexpr int kPieces = (kCount + kChunk - 1) / kChunk;

  static CKJIT_INLINE u32 start_of(u32 row) {
    return row * kRowBytes + row / kRowsPerLine % kSwizzledChunks * 16;
  }
};

}  // namespace ckjit::gemm
