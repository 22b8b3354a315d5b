// Tiles in shared memory, swizzled against bank conflicts.
#pragma once

#include "common/vector.h"

namespace ckjit::tile {

struct Position {
  u32 row, column;
};

// Its rows are contiguous. Each kUnit bytes of a row move by an XOR with the row number, so that
// the same unit of consecutive rows lies in different banks. So it does in eight rows that are
// kWriteStride apart, which is how a loader that transposes writes.
template <class Type, int kRowCount, int kRowLength, int kWriteStride = 1, int kUnit = 16>
struct SharedTile {
  using Element = Type;
  static constexpr bool kIsTransposed = false;
  static constexpr int kRows = kRowCount, kLength = kRowLength;
  static constexpr int kRowBytes = kLength * sizeof(Element), kBytes = kRows * kRowBytes;
  static constexpr int kChunk = kVectorWidth<Element>;
  static constexpr int kLineBytes = 4 * kSharedBanks;
  static constexpr int kRowsPerLine = kMax<1, kLineBytes / kRowBytes>;
  static constexpr int kSwizzledUnits = kMin<kRowBytes, kLineBytes> / kUnit;
  static constexpr int kPatternRows = kMax<kSwizzledUnits * kRowsPerLine, 8 * kWriteStride>;
  static_assert(kRowBytes >= kUnit && kRowBytes == kPowerOfTwoFactor<kRowBytes>);

  char* bytes;
  u32 first_row = 0;

  // The same tile, with rows counted from further down. Whole repeats of the swizzle pattern go
  // into the address, where a constant costs no register.
  CKJIT_INLINE SharedTile below(u32 rows) const {
    return {bytes + rows / kPatternRows * kPatternRows * kRowBytes,
            first_row + rows % kPatternRows};
  }

  // Elements stay adjacent only up to the end of their unit.
  CKJIT_INLINE char* at(u32 row, u32 column) const {
    row += first_row;
    return bytes + (start_of(row) ^ write_swizzle(row) ^ column * u32(sizeof(Element)));
  }

  // The inverse of `at`.
  static CKJIT_INLINE Position position_of(u32 byte) {
    static_assert(kWriteStride == 1);
    const u32 row = byte / kRowBytes;
    return {row, (byte ^ start_of(row)) / u32(sizeof(Element))};
  }

  // From (row, column) on, along the row.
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

  static constexpr CKJIT_INLINE u32 start_of(u32 row) {
    return row * kRowBytes + row / kRowsPerLine % kSwizzledUnits * kUnit;
  }

  // Writes are served 128 bytes at a time. Each of the three bits that tell the eight rows apart
  // gets a bit of the address within those: the highest that `start_of` has not given to another.
  static CKJIT_INLINE u32 write_swizzle(u32 row) {
    constexpr int kBits = kWriteStride > 1 ? 7 * kWriteStride : 0;
    u32 swizzle = 0, taken = start_of(kBits) % 128;
#pragma unroll
    for (int bit = kWriteStride; bit < kBits; bit *= 2) {
      if (start_of(bit) % 128 != 0) continue;
      const u32 free = ~taken & 64 ? 64 : ~taken & 32 ? 32 : 16;
      swizzle |= row / bit % 2 * free;
      taken |= free;
    }
    return swizzle;
  }
};

// An operand's rows by k, kept as it lies in memory when k is not its contiguous axis, for an Mma
// that transposes as it reads. It is panels of adjacent rows, each with a line for every k.
template <class Mma, int kRowCount, int kDepth> struct TransposedTile {
  using Element = typename Mma::Operand;
  static constexpr bool kIsTransposed = true;
  static constexpr int kRows = kRowCount, kLength = kDepth;
  static constexpr u32 kPanelRows = kMin<kPowerOfTwoFactor<kRows>, 128 / sizeof(Element)>;
  using Panel = SharedTile<Element, kDepth, kPanelRows, 1, Mma::kTransposedUnit>;
  static constexpr int kBytes = kRows / kPanelRows * Panel::kBytes;

  char* bytes;
  u32 first_row = 0, first_line = 0;

  CKJIT_INLINE TransposedTile below(u32 rows) const {
    return {bytes + rows / kPanelRows * Panel::kBytes, first_row + rows % kPanelRows, first_line};
  }

  // The same tile, with k counted from further on. No k given to `at` may share a bit with this.
  CKJIT_INLINE TransposedTile deeper(u32 k) const { return {bytes, first_row, Mma::line_of(k)}; }

  CKJIT_INLINE char* at(u32 row, u32 k) const {
    row += first_row;
    const Panel panel{bytes + row / kPanelRows * Panel::kBytes};
    return panel.below(first_line).at(Mma::line_of(k), row % kPanelRows);
  }

  static CKJIT_INLINE Position position_of(u32 byte) {
    const Position in_panel = Panel::position_of(byte % Panel::kBytes);
    return {byte / Panel::kBytes * kPanelRows + in_panel.column, Mma::line_of(in_panel.row)};
  }
};

}  // namespace ckjit::tile
