// Arrays that a call may leave out.
#pragma once

#include "common/numeric.h"

namespace ckjit {

// The element type of an array that was left out. Its pointer is null.
struct Absent {};

template <class Element> inline constexpr bool kGiven = !kSame<Element, Absent>;

template <class Real, class Element>
CKJIT_INLINE Real read_or(const Element* array, i64 at, Real otherwise) {
  if constexpr (kGiven<Element>) return convert<Real>(array[at]);
  else return otherwise;
}

}  // namespace ckjit
