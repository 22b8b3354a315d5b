// Lists the spans of a grouped product, in one block. An end is held between the one before it and
// the extent, so no values of `ends` make groups overlap or leave the arrays.
#include "common/axes.h"
#include "common/block_scan.h"
#include "tile/spans.h"

using namespace ckjit;
using namespace ckjit::tile;

// A group's spans are alike, in these steps, since a tile of few rows is bound by its loads.
constexpr int kUnit = 32;
// Longer spans come first, by these steps, so that the last blocks end at nearly the same time.
constexpr int kSortedUnit = 64;

CKJIT_INLINE i64 greater(i64 a, i64 b) { return a < b ? b : a; }

// With a `tile_rows` of 0, each group is one span, even if it is empty. With `lists_rest`, a
// further group has the rows past the last.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    list_spans(const END_TYPE* ends, i64 ends_step, i64 groups, i64 extent, Span* list,
               Divisor<u64> tile_rows, bool lists_rest) {
  await_earlier_kernels();
  admit_next_kernel(true);
  const i64 rows = tile_rows.value;
  i64 reached = 0, listed = 0;
  for (i64 base = 0; base < groups + lists_rest; base += THREADS) {
    const i64 group = base + threadIdx.x;
    const i64 given = group < groups ? ends[group * ends_step] : lists_rest ? extent : 0;
    const i64 end = greater(0, lesser(given, extent));
    const auto earlier = scan_block<THREADS>(end, [](i64 a, i64 b) { return greater(a, b); });
    const i64 first = greater(reached, earlier.before), count = greater(0, end - first);
    const i64 spans = rows ? tile_rows.quotient(count + rows - 1) : group < groups;
    const i64 size =
        spans > 1 ? lesser(rows, (count - 1) / (spans * kUnit) * kUnit + kUnit) : count;
    const int own_class = rows ? (size - 1) / kSortedUnit : 0;
    i64 place = 0;
#pragma unroll 1
    for (int length_class = (rows - 1) / kSortedUnit; length_class >= 0; --length_class) {
      const auto alike = sum_before<THREADS>(own_class == length_class ? spans : 0);
      if (own_class == length_class) place = listed + alike.before;
      listed += alike.total;
    }
#pragma unroll 1
    for (i64 i = 0; i < spans; ++i) {
      const u32 in_band = i % kBandRows, band_rows = lesser<i64>(spans - i + in_band, kBandRows);
      list[1 + place + i] = {first + i * size, lesser(size, count - i * size),
                             group < groups ? group : kPastTheGroups, in_band, band_rows};
    }
    reached = greater(reached, earlier.total);
  }
  if (threadIdx.x == 0) *list = {0, listed};
}
