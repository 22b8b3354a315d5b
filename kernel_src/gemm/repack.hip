// Copies operands into lines of whole, aligned vectors, padded with zeros, for the fast kernels.
// One launch serves both, since for small ones the launch is all the cost.
#include "common/axes.h"
#include "common/grid.h"
#include "common/straddling.h"

using namespace ckjit;

using Offset = OFFSET_TYPE;
using Count = CountOf<Offset>;
constexpr int kThreads = THREADS;

// The axes count vectors. Their strides are in the operand, in the copy, and along a line.
enum { kFrom, kTo, kAlong };

// An operand that is not copied has no vectors.
struct Walk {
  Axes<Offset, RANK, 3> axes;
  Count vectors;
  Offset step, line_length;
};

template <class Element>
CKJIT_INLINE void copy_vector(const Element* from, Element* to, const Walk& walk, Count index) {
  constexpr int kWidth = kVectorWidth<Element>;
  if (index >= walk.vectors) return;
  const auto at = walk.axes.offsets(index);
  const int left = lesser<Offset>(walk.line_length - at[kAlong], kWidth);
  from += at[kFrom];
  Vector<Element, kWidth> vector;
  if (walk.step == 1) {
    const u32 offset = misalignment(from);
    vector =
        Straddling<Element>::load(from - offset / sizeof(Element), offset, left).from_byte(offset);
  } else {
    vector =
        vector.pack(array_of<kWidth>([&](int i) { return from[(i < left ? i : 0) * walk.step]; }));
  }
  cut_off(vector, left).store(to + at[kTo]);
}

__global__ void __launch_bounds__(kThreads)
    gemm_repack(const Word<A_BYTES>* a, Word<A_BYTES>* a_copy, const Word<B_BYTES>* b,
                Word<B_BYTES>* b_copy, Walk of_a, Walk of_b) {
  // A's blocks come first.
  const Count first_of_b = (of_a.vectors + kThreads - 1) / kThreads * kThreads;
  await_earlier_kernels();
  admit_next_kernel();
  for_each_piece<sizeof(Count) == 8>(first_of_b + of_b.vectors, Count(kThreads), [&](Count first) {
    if (first < first_of_b) copy_vector(a, a_copy, of_a, first + threadIdx.x);
    else copy_vector(b, b_copy, of_b, first - first_of_b + threadIdx.x);
  });
}
