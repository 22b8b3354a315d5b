// Copies an operand into lines of whole, aligned vectors, padded with zeros, for the fast kernels.
#include "common/axes.h"
#include "common/grid.h"

using namespace ckjit;

using Element = Word<ELEMENT_BYTES>;
using Offset = OFFSET_TYPE;
using Count = CountOf<Offset>;
constexpr int kWidth = kVectorWidth<Element>;
constexpr int kThreads = THREADS;

// The axes count vectors. Their strides are in the operand, in the copy, and along a line.
enum { kFrom, kTo, kAlong };

__global__ void __launch_bounds__(kThreads)
    gemm_repack(const Element* from, Element* to, Axes<Offset, RANK, 3> axes, Count vectors,
                Offset step, Offset line_length) {
  for_each_piece<sizeof(Count) == 8>(vectors, Count(kThreads), [&](Count first) {
    const auto at = axes.offsets(first + threadIdx.x);
    await_earlier_kernels();
    admit_next_kernel();
    if (first + threadIdx.x >= vectors) return;
    const int left = lesser<Offset>(line_length - at[kAlong], kWidth);
    const auto loaded =
        array_of<kWidth>([&](int i) { return from[at[kFrom] + (i < left ? i : 0) * step]; });
    const auto padded = array_of<kWidth>([&](int i) { return i < left ? loaded[i] : Element{}; });
    Vector<Element, kWidth>::pack(padded).store(to + at[kTo]);
  });
}
