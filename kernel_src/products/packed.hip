// Any product on the cpu's vector units. A block is one thread, which packs pieces of both operands
// into floats that its caches hold, and multiplies them a few rows at a time in registers.
#include "arch/cpu_multiplier.h"
#include "common/lanes.h"
#include "rows/sums.h"
#include "tile/epilogue.h"
#include "tile/spans.h"
#include "tile/window.h"

using namespace ckjit;
using namespace ckjit::tile;

EPILOGUE_DEFINITION;
using Real = REAL_TYPE;
using Total = TOTAL_TYPE;  // Integers are summed exactly in floats, a piece of k at a time.
using RowsA = Window<A_STACK, GATHERS>;
using RowsB = Window<B_STACK, false>;
constexpr Grouping kGrouping = GROUPING;
constexpr int kProducts = PRODUCTS, kTileM = TILE_M, kTileN = TILE_N, kDepth = DEPTH;
// Vectors run along k, which spares few tokens the transposing of their weights. Otherwise along n.
constexpr bool kDots = DOTS;
constexpr int kLine = 64 / sizeof(Real), kPanel = 2 * kLine, kPitch = kDepth + kLine;

// Which way an operand's elements are adjacent, or that they come in quantised runs along k.
enum Order { kAlongK, kAcrossK, kInRuns, kAnyOrder };

struct alignas(64) Pieces {
  Real a[kTileM * kPitch], b[kPanel * kPitch];
  Total c[kProducts][kTileM][kTileN + kLine];
};
static_assert(sizeof(Pieces) == SHARED_BYTES, "the planner and the kernel disagree on memory");

// Weights that are mapped from a file may start at any byte.
template <class Value> CKJIT_INLINE Real widened(const Value* from) {
  using Raw = Choose<sizeof(Value) == 8, u64, Word<sizeof(Value)>>;
  typedef Raw Unaligned __attribute__((aligned(1)));
  const Raw bits = *reinterpret_cast<const Unaligned*>(from);
  return convert<Real>(bit_cast<Value>(bits));
}

// Writes element (row, k) of some rows to to[row * kDown + k * kAcross].
template <Order kOrder, int kDown, int kAcross, class Rows>
CKJIT_INLINE void pack(const Rows& window, int first, int rows, i64 k, int depth,
                       Real* __restrict__ to) {
  const auto& stack = window.stack;
  if constexpr (kOrder == kAcrossK) {
    for (int i = 0; i < depth; ++i) {
      const auto* from = stack.values.at(window.at(first, k + i));
      for (int row = 0; row < rows; ++row) to[row * kDown + i * kAcross] = widened(from + row);
    }
    return;
  }
  for (int row = 0; row < rows; ++row, to += kDown) {
    const auto at = window.at(first + row, k);
    if constexpr (kOrder == kAlongK) {
      const auto* from = stack.values.at(at);
      for (int i = 0; i < depth; ++i) to[i * kAcross] = widened(from + i);
    } else if constexpr (kOrder == kInRuns) {
      for (int i = 0; i < depth; i += kCodesInWord) {
        const auto run = stack.template run<Real>(at.moved(0, i));
        for (int j = 0; j < kCodesInWord; ++j) to[(i + j) * kAcross] = run[j];
      }
    } else {
      for (int i = 0; i < depth; ++i)
        to[i * kAcross] = stack.template element<Real>(at.moved(0, i));
    }
  }
}

template <int kBytes> CKJIT_INLINE void multiply(Pieces& pieces, const RowsA& a,
                                                 const Array<RowsB, kProducts>& b,
                                                 i64 whole_depth) {
  using Multiplier = cpu::Multiplier<Real, kBytes, kDots>;
  constexpr int kColumns = Multiplier::kColumns;
  for (i64 k = 0; k < whole_depth; k += kDepth) {
    const int depth = lesser<i64>(whole_depth - k, kDepth);
    const auto pad = [&](Real* lines, int count) {
      for (int line = 0; kDots && depth % kLine && line < count; ++line) {
        memset(lines + line * kPitch + depth, 0, kLine * sizeof(Real));
      }
    };
    pack<A_ORDER, kPitch, 1>(a, 0, a.rows, k, depth, pieces.a);
    pad(pieces.a, a.rows);
    for (int product = 0; product < kProducts; ++product) {
      for (int column = 0; column < b[0].rows; column += kColumns) {
        const int columns = lesser(b[0].rows - column, kColumns);
        const auto pack_b = [&](int count) {
          pack<B_ORDER, kDots ? kPitch : 1, kDots ? 1 : kColumns>(b[product], column, count, k,
                                                                  depth, pieces.b);
        };
        // Stale columns are never stored, but subnormals among them would be slow.
        if (columns < kColumns) memset(pieces.b, 0, kColumns * kPitch * sizeof(Real));
        if (B_ORDER == kAcrossK && columns == kColumns) pack_b(kColumns);
        else pack_b(columns);
        pad(pieces.b, columns);
        Multiplier::add(reinterpret_cast<const Real(*)[kPitch]>(pieces.a), pieces.b,
                        pieces.c[product], column, a.rows, depth);
      }
    }
  }
}

// A lone row uses each weight once, so it reads them where they lie.
constexpr bool kReadsInPlace =
    kTileM < kPanel * 4 && kIsFloat<Total> && B_ORDER == (kDots ? kAlongK : kAcrossK);

template <int kCount, class Rows> CKJIT_INLINE void add_dots(const Real* a, const Rows& b,
                                                             int column, i64 first, int depth,
                                                             Total* c) {
  constexpr int kLanes = 16;
  const auto lines =
      array_of<kCount>([&](int n) { return b.stack.values.at(b.at(column + n, first)); });
  LaneStates<rows::Sums<Real, kCount>, kLanes, false> sums;
  const auto add = [&](i64 k, int lanes, int steps) {
    sums.update(lanes, [&](auto& sum, i64 lane) {
      CKJIT_UNROLL
      for (int i = 0; i < steps * kCount; ++i) {
        const i64 at = k + i / kCount * kLanes + lane;
        sum[i % kCount] += a[at] * widened(lines[i % kCount] + at);
      }
    });
  };
  int k = 0;
  for (; k + 2 * kLanes <= depth; k += 2 * kLanes) add(k, kLanes, 2);
  for (; k < depth; k += kLanes) add(k, lesser(depth - k, kLanes), 1);
  const auto dots = sums.merged(depth);
  for (int n = 0; n < kCount; ++n) c[column + n] += dots[n];
}

template <int kCount, class Rows>
CKJIT_INLINE void add_lines(const Real* a, const Rows& b, i64 k, Total* c) {
  const auto lines = array_of<kCount>([&](int i) { return b.stack.values.at(b.at(0, k + i)); });
  const auto factors = array_of<kCount>([&](int i) { return a[i]; });
  each_lane(b.rows, [&](i64 n) {
    const auto term = [&](int i) { return factors[i] * widened(lines[i] + n); };
    c[n] += fold<kCount>(term, [](Real x, Real y) { return x + y; });
  });
}

template <class Rows> CKJIT_INLINE void multiply_row(Pieces& pieces, const RowsA& a,
                                                     const Array<Rows, kProducts>& b,
                                                     i64 whole_depth) {
  if constexpr (kReadsInPlace) {
    for (i64 k = 0; k < whole_depth; k += kTileM * kDepth) {
      const int depth = lesser<i64>(whole_depth - k, kTileM * kDepth);
      pack<A_ORDER, kPitch, 1>(a, 0, 1, k, depth, pieces.a);
      for (int product = 0; product < kProducts; ++product) {
        Total* c = pieces.c[product][0];
        if constexpr (kDots) {
          for (int n = 0; n < b[0].rows; n += 4) add_dots<4>(pieces.a, b[product], n, k, depth, c);
        } else {
          int i = 0;
          for (; i + 8 <= depth; i += 8) add_lines<8>(pieces.a + i, b[product], k + i, c);
          for (; i < depth; ++i) add_lines<1>(pieces.a + i, b[product], k + i, c);
        }
      }
    }
  }
}

// A tile is `tile_n` wide, which has no effect on the bits.
__global__ void CKJIT_BLOCK_OF_LOADS(1)
    product_packed(RowsA::Stack a, Array<RowsB::Stack, kProducts> b, i64 first_row_of_b,
                   const i32* a_rows, const Span* spans, Epilogue epilogue, SUM_TYPE* sums, i64 m,
                   i64 n, i64 k, i64 split_depth, i64 pitch, u32 tile_rows, u32 tile_columns,
                   u32 batches, u32 tile_n, bool is_pinned) {
  // To the scheduler a tile is one column.
  using Scheduler = GroupScheduler<kGrouping, kTileM, 1>;
  const Scheduler scheduler({m, tile_columns, k, split_depth, tile_rows, tile_columns, batches},
                            spans);
  if (!scheduler.grid.has_work()) return;
  BlockWork work = scheduler.work();
  work.column *= tile_n, work.extent.columns = lesser<i64>(n - work.column, tile_n);
  if (GroupScheduler<kGrouping, kTileM, kTileN>::clears<1>(work, epilogue)) return;

  const auto index = epilogue.batches[work.batch];
  const RowsA rows{a, {index, work.row, work.first_k}, work.extent.rows, a_rows};
  const auto columns = array_of<kProducts>([&](int i) {
    const i64 first = work.column + (i == 0 ? first_row_of_b : 0);
    return RowsB{b[i], {index, first, work.first_k}, work.extent.columns};
  });
  Pieces& pieces = *reinterpret_cast<Pieces*>(cpu::block->dynamic_shared);
  const int padded = (work.extent.columns + kPanel - 1) / kPanel * kPanel;
  for (auto& product : pieces.c) {
    for (int row = 0; row < rows.rows; ++row) memset(product[row], 0, padded * sizeof(Total));
  }
  // Copies, which no store can change.
  cpu::vectorised([=, &pieces](auto width) {
    if (kReadsInPlace && rows.rows == 1 && !is_pinned)
      multiply_row(pieces, rows, columns, work.depth);
    else multiply<decltype(width)::kBytes>(pieces, rows, columns, work.depth);
    for (int row = 0; row < rows.rows && !scheduler.grid.splits_k(); ++row) {
      each_lane(work.extent.columns, [&](i64 column) {
        const auto sum = [&](int i) { return Array<Total, 1>{pieces.c[i][row][column]}; };
        epilogue.store_products<kProducts>({index, work.row + row, work.column + column}, sum);
      });
    }
  });
  const Partials<SUM_TYPE> partials{sums, pitch, m, batches};
  for (int row = 0; row < rows.rows && scheduler.grid.splits_k(); ++row) {
    for (int i = 0; i < kProducts; ++i) {
      SUM_TYPE* to = partials.at(work, work.row + row, work.column) + i * partials.product_step();
      each_lane(lesser<i64>(pitch - work.column, padded),
                [&](i64 at) { to[at] = pieces.c[i][row][at]; });
    }
  }
}
