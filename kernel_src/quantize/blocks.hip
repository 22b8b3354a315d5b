// Finds each block's scale. 2^part_bits threads share a block, and so do the splits along the
// grid's y, whose largest magnitudes a second call merges. A block that fits in its threads'
// registers is encoded too; the others are left to encode.hip.
#include "common/block_reduce.h"
#include "common/encoding.h"
#include "common/matrix_walk.h"

using namespace ckjit;

enum Pass { kResident, kWhole, kSplit, kMerge };

using Stack = STACK;
using Real = REAL_TYPE;
using At = Stack::At;
constexpr Pass kPass = PASS;
constexpr int kWidth = WIDTH, kItems = ITEMS;
using Run = Array<Real, kWidth>;

// A block is runs of kWidth columns, row after row.
struct Runs {
  u64 block_rows;
  Divisor<u64> across;
  i64 rows, columns;

  CKJIT_INLINE u64 count() const { return block_rows * across.value; }

  // Calls visit(item, place) for those of kItems runs, `gap` apart, that are inside the matrix.
  template <class Visit>
  CKJIT_INLINE void for_each(const At& block, u64 first, u64 gap, Visit visit) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const u64 run = first + item * gap, down = across.quotient(run);
      const At at = {block.batch, i64(block.row * block_rows + down),
                     i64(((block.column - down) * across.value + run) * kWidth)};
      if (down < block_rows && at.row < rows && at.column < columns) visit(item, at);
    }
  }
};

template <class Result>
CKJIT_INLINE void encode(const Result& result, const At& at, const Run& run, Real scale) {
  using Value = typename Result::Value;
  if constexpr (kPass == kResident) {
    packed<Value, kWidth>([&](int i) {
      return encoded<Value>(run[i], scale);
    }).store(result.address(at));
  }
}

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    quantize_blocks(MatrixWalk<RANK> blocks, Runs runs, Matrices<const X_TYPE, RANK> x,
                    Stack result, Real* partials, int part_bits, u32 splits) {
  const u32 parts = 1 << part_bits, part = threadIdx.x & (parts - 1), slots = THREADS >> part_bits;
  await_earlier_kernels();
  admit_next_kernel();
#pragma unroll 1
  for (u64 base = u64(blockIdx.x) * slots; base < blocks.count; base += u64(gridDim.x) * slots) {
    // Threads past the last block measure it again, and store nothing.
    const u64 own = base + (threadIdx.x >> part_bits), number = lesser(own, blocks.count - 1);
    const At block = blocks[number];
    Real largest = 0;
    Array<Run, kItems> held;
    if (kPass == kMerge) {
      for (u32 split = part; split < splits; split += parts) {
        largest = max_or_nan(largest, partials[split * blocks.count + number]);
      }
    } else {
      u64 first = u64(blockIdx.y) * kItems * parts + part;
      do {
        Array<Vector<X_TYPE, kWidth>, kItems> loaded = {};
        runs.for_each(block, first, parts, [&](int item, const At& at) {
          loaded[item] = Vector<X_TYPE, kWidth>::load(x.at(at));
        });
#pragma unroll
        for (int item = 0; item < kItems; ++item) {
          held[item] =
              array_of<kWidth>([&](int i) { return convert<Real>(loaded[item].unpack()[i]); });
          largest = max_or_nan(largest, LargestMagnitude::of(held[item]));
        }
        first += u64(splits) * kItems * parts;
      } while (kPass != kResident && first < runs.count());
    }
    largest = merge_in_block<LargestMagnitude, THREADS>(largest, parts);
    if (own != number) continue;

    const auto scale = scale_for<Stack::Value, Stack::Scale>(largest);
    if (part == 0 && kPass == kSplit) partials[blockIdx.y * blocks.count + number] = largest;
    if (part == 0 && kPass != kSplit) *result.scales.at(block) = scale;
    runs.for_each(block, part, parts, [&](int item, const At& at) {
      encode(result, at, held[item], scale_as<Real>(scale));
    });
  }
}
