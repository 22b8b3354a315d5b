// What a row's target means.
#pragma once

#include "common/optional.h"

namespace ckjit::cross_entropy {

template <class Real, class Weight> struct Classes {
  const Weight* weights;
  i64 weight_step, count, ignore_index;

  CKJIT_INLINE bool is_ignored(i64 target) const { return target == ignore_index; }
  CKJIT_INLINE bool exists(i64 target) const { return u64(target) < u64(count); }
  CKJIT_INLINE bool counts(i64 target) const { return exists(target) && !is_ignored(target); }

  // The row's share of a mean's divisor.
  CKJIT_INLINE Real weight_of(i64 target) const {
    return counts(target) ? read_or(weights, target * weight_step, Real(1)) : 0;
  }

  // `value` for a row that counts, 0 for one that is ignored, and NaN for any other.
  CKJIT_INLINE Real checked(i64 target, Real value) const {
    return is_ignored(target) ? 0 : exists(target) ? value : not_a_number();
  }
};

}  // namespace ckjit::cross_entropy
