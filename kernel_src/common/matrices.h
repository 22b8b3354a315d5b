// Stacks of matrices with any strides. ckjit/core/matrix.py packs these structs.
#pragma once

#include "common/axes.h"

namespace ckjit {

// The batch axes, the fastest first. There is always at least one.
template <int kRank> struct Batches {
  using Index = Array<i64, kRank>;
  Divisor<u64> sizes[kRank];

  CKJIT_INLINE Index operator[](u64 flat) const {
    Index index;
#pragma unroll
    for (int axis = 0; axis < kRank - 1; ++axis) {
      index[axis] = sizes[axis].remainder(flat);
      flat = sizes[axis].quotient(flat);
    }
    index[kRank - 1] = flat;
    return index;
  }
};

template <int kRank> struct Place {
  Array<i64, kRank> batch;
  i64 row, column;

  CKJIT_INLINE Place moved(i64 down, i64 across) const {
    return {batch, row + down, column + across};
  }
};

// A stack of matrices. For A and B, the rows are those of the result's m or n, and run along k.
template <class Element, int kRank> struct Matrices {
  Element* data;
  i64 row_stride, column_stride;
  Array<i64, kRank> batch_strides;

  CKJIT_INLINE Element* matrix(const Array<i64, kRank>& batch) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) offset += batch[axis] * batch_strides[axis];
    return data + offset;
  }

  template <bool kAdjacent = false> CKJIT_INLINE Element* at(const Place<kRank>& place) const {
    return matrix(place.batch) + place.row * row_stride +
           place.column * (kAdjacent ? 1 : column_stride);
  }
};

}  // namespace ckjit
