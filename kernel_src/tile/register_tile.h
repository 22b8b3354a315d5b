// A wave's tiles in registers, as repeats of an Mma's pieces.
#pragma once

#include "arch/mma.h"
#include "common/block_reduce.h"

namespace ckjit::tile {

CKJIT_INLINE int lane_index() { return threadIdx.x % kWaveSize; }

enum Side { kA, kB };

// kRows rows of an operand, by one step of k.
template <class Mma, Side kSide, int kRows> struct OperandTile {
  static constexpr int kPieceRows = kSide == kA ? kShapeOf<Mma>.m : kShapeOf<Mma>.n;
  static constexpr int kPieces = kRows / kPieceRows;
  static_assert(kRows % kPieceRows == 0);

  Choose<kSide == kA, typename Mma::FragmentA, typename Mma::FragmentB> pieces[kPieces];

  // From (row, k) of a shared tile.
  template <class Tile> CKJIT_INLINE void read(const Tile& tile, int row, int k) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) read_piece(piece, tile, row, k);
  }

  template <class Tile> CKJIT_INLINE void read_piece(int piece, const Tile& tile, int row, int k) {
    const auto part = tile.below(piece * kPieceRows);
    if constexpr (kSide == kA) pieces[piece] = Mma::read_a(part, row, k, lane_index());
    else pieces[piece] = Mma::read_b(part, row, k, lane_index());
  }
};

// kRows x kColumns sums, at first zero.
template <class Mma, int kRows, int kColumns> struct AccumulatorTile {
  using Sum = typename Mma::Sum;
  using A = OperandTile<Mma, kA, kRows>;
  using B = OperandTile<Mma, kB, kColumns>;
  static constexpr int kHeight = kRows, kWidth = kColumns;
  static constexpr int kDown = A::kPieces, kAcross = B::kPieces;
  // A number for each row in which this lane has sums. The lanes of a row hold the same.
  static constexpr int kRowsOfLane = kDown * Mma::kRowsOfLane;
  using RowValues = Array<Sum, kRowsOfLane>;

  typename Mma::Accumulator pieces[kDown][kAcross] = {};

  // Adds a times the transpose of b.
  CKJIT_INLINE void multiply_add(const A& a, const B& b) {
#pragma unroll
    for (int m = 0; m < kDown; ++m) multiply_add(m, a, b);
  }

  // The same, for one row of pieces, and for one piece.
  CKJIT_INLINE void multiply_add(int m, const A& a, const B& b) {
#pragma unroll
    for (int n = 0; n < kAcross; ++n) multiply_add(m, n, a, b);
  }

  CKJIT_INLINE void multiply_add(int m, int n, const A& a, const B& b) {
    Mma::multiply(pieces[m][n], a.pieces[m], b.pieces[n]);
  }

  // Replaces each sum with function(sum, row, column).
  template <class Function> CKJIT_INLINE void transform(Function function) {
    for_each_index([&](int m, int n, int i) {
      pieces[m][n][i] =
          function(Sum(pieces[m][n][i]), m * A::kPieceRows + Mma::row(lane_index(), i),
                   n * B::kPieceRows + Mma::column(lane_index(), i));
    });
  }

  // The same with function(sum, its place in RowValues, column, the others' sums there...).
  template <class Function, class... Others>
  CKJIT_INLINE void transform_in_rows(Function function, const Others&... others) {
    for_each_index([&](int m, int n, int i) {
      pieces[m][n][i] = function(Sum(pieces[m][n][i]), row_index(m, i),
                                 n * B::kPieceRows + Mma::column(lane_index(), i),
                                 Sum(others.pieces[m][n][i])...);
    });
  }

  // Gives `otherwise` to each sum unless keeps(its place in RowValues, column). The answers come
  // from a rolled loop, in which few loads hold registers.
  template <class Predicate> CKJIT_INLINE void keep_where(Predicate keeps, Sum otherwise) {
    constexpr int kInColumn = kDown * Mma::kValues;
    static_assert(kAcross * kInColumn <= 64);
    u64 kept = 0;
#pragma unroll 1
    for (int n = kAcross - 1; n >= 0; --n) {
      u32 bits = 0;
#pragma unroll
      for (int at = 0; at < kInColumn; ++at) {
        const int i = at % Mma::kValues, column = n * B::kPieceRows + Mma::column(lane_index(), i);
        bits |= u32(keeps(row_index(at / Mma::kValues, i), column)) << at;
      }
      kept = kept << kInColumn | bits;
    }
    for_each_index([&](int m, int n, int i) {
      if (!(kept >> (n * kInColumn + m * Mma::kValues + i) & 1)) pieces[m][n][i] = otherwise;
    });
  }

  // The row of each place in RowValues, where the tile's first is `first`.
  static CKJIT_INLINE Array<int, kRowsOfLane> rows_of_lane(int first) {
    Array<int, kRowsOfLane> rows;
    for_each_index([&](int m, int, int i) {
      rows[row_index(m, i)] = first + m * A::kPieceRows + Mma::row(lane_index(), i);
    });
    return rows;
  }

  static CKJIT_INLINE int first_column_of_lane() { return Mma::column(lane_index(), 0); }

  // Replaces each sum with function(sum, its row's value).
  template <class Function>
  CKJIT_INLINE void transform_rows(const RowValues& values, Function function) {
    for_each_index([&](int m, int n, int i) {
      pieces[m][n][i] = function(Sum(pieces[m][n][i]), values[row_index(m, i)]);
    });
  }

  CKJIT_INLINE void settle() {
#pragma unroll
    for (int piece = 0; piece < kDown * kAcross; ++piece) {
      schedule::settle(pieces[piece / kAcross][piece % kAcross]);
    }
  }

  CKJIT_INLINE void add(const AccumulatorTile& other) {
    for_each_index([&](int m, int n, int i) { pieces[m][n][i] += other.pieces[m][n][i]; });
  }

  // Merges each row's sums with Operation::merge, whose identity is given.
  template <class Operation> CKJIT_INLINE RowValues reduce_rows(Sum identity) const {
    auto own = array_of<kDown * Mma::kRowsOfLane>([&](int) { return identity; });
    for_each_index([&](int m, int n, int i) {
      own[row_index(m, i)] = Operation::merge(own[row_index(m, i)], Sum(pieces[m][n][i]));
    });
    return array_of<kDown * Mma::kRowsOfLane>([&](int row) {
      return merge_in_wave<Operation>(own[row], Mma::kRowLaneStride, Mma::kRowLanes);
    });
  }

  // One step of columns from `k` on, rounded, for the next product, in Mma::column_at's order.
  CKJIT_INLINE A as_operand(int k) const {
    A operand;
#pragma unroll
    for (int m = 0; m < kDown; ++m) operand.pieces[m] = Mma::as_operand(pieces[m], k, lane_index());
    return operand;
  }

 private:
  static CKJIT_INLINE int row_index(int m, int i) {
    return m * Mma::kRowsOfLane + Mma::row_of_lane(i);
  }

  template <class Visit> static CKJIT_INLINE void for_each_index(Visit visit) {
#pragma unroll
    for (int piece = 0; piece < kDown * kAcross; ++piece) {
#pragma unroll
      for (int i = 0; i < Mma::kValues; ++i) visit(piece / kAcross, piece % kAcross, i);
    }
  }
};

}  // namespace ckjit::tile
