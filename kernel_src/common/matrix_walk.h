// Gives each thread a few adjacent columns of a stack of matrices. ckjit/core/matrix_walk.py packs
// the struct.
#pragma once

#include "common/matrices.h"

namespace ckjit {

template <int kRank> struct MatrixWalk {
  Batches<kRank> batches;
  Divisor<u64> rows, runs;
  u64 count;

  // The column counts runs.
  CKJIT_INLINE Place<kRank> operator[](u64 run) const {
    const u64 row = runs.quotient(run), batch = rows.quotient(row);
    return {batches[batch], i64(row - batch * rows.value), i64(run - row * runs.value)};
  }

  // Calls visit(place) for the start of each of this thread's runs, once its inputs are there.
  template <int kThreads, int kWidth, class Visit> CKJIT_INLINE void for_each(Visit visit) const {
    await_earlier_kernels();
    admit_next_kernel();
    const u64 step = u64(gridDim.x) * kThreads;
#pragma unroll 1
    for (u64 run = u64(blockIdx.x) * kThreads + threadIdx.x; run < count; run += step) {
      Place<kRank> place = (*this)[run];
      place.column *= kWidth;
      visit(place);
    }
  }
};

// A run of a row, widened. More than one element are an aligned vector.
template <class Real, int kWidth, class Element>
CKJIT_INLINE Array<Real, kWidth> load_run(const Element* from) {
  const auto loaded = Vector<Element, kWidth>::load(from).unpack();
  return array_of<kWidth>([&](int i) { return convert<Real>(loaded[i]); });
}

template <class Element, class Real, int kWidth>
CKJIT_INLINE void store_run(Element* to, const Array<Real, kWidth>& run) {
  const auto narrow = array_of<kWidth>([&](int i) { return convert<Element>(run[i]); });
  Vector<Element, kWidth>::pack(narrow).store(to);
}

}  // namespace ckjit
