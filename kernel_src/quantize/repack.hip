// Turns a checkpoint's 4-bit codes into the words of common/quantized.h, or into a byte each.
#include "common/encoding.h"
#include "common/matrix_walk.h"

using namespace ckjit;

using Source = SOURCE_TYPE;
using Out = OUT_TYPE;
constexpr bool kPackedDown = PACKED_DOWN, kInterleaved = INTERLEAVED, kHasOrder = HAS_ORDER;
constexpr int kCodesInSource = 2 * sizeof(Source);

// A column of the result is the source's column order[column], or padding if there is none such.
// `offset` is added to each code, which wraps.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    repack_codes(MatrixWalk<RANK> walk, Matrices<const Source, RANK> source,
                 Matrices<Out, RANK> out, const i32* order, i64 order_step, i64 length,
                 u64 source_length, u32 offset) {
  walk.for_each<THREADS, 1>([&](const Place<RANK>& at) {
    const auto code = [&](int i) -> Choose<kIsPacked<Out>, u32, Out> {
      Place<RANK> from = {at.batch, at.row, at.column * kCodesIn<Out> + i};
      if (from.column >= length) return 0;
      if (kHasOrder) from.column = order[from.column * order_step];
      if (u64(from.column) >= source_length) return 0;
      i64& along = kPackedDown ? from.row : from.column;
      const u32 index = u64(along) % kCodesInSource;
      along = u64(along) / kCodesInSource;
      return (u32(*source.at(from)) >> (kInterleaved ? shift_of_code(index) : 4 * index)) + offset &
             15;
    };
    packed<Out, kCodesIn<Out>>(code).store(out.at(at));
  });
}
