// The reductions: finish(combine(prepare(x0), prepare(x1), ...), count).
#pragma once

#include "common/numeric.h"

namespace ckjit::reduce {

struct Sum {
  static CKJIT_INLINE float identity() { return 0; }
  static CKJIT_INLINE float prepare(float x) { return x; }
  static CKJIT_INLINE float combine(float a, float b) { return a + b; }
  static CKJIT_INLINE float finish(float total, float) { return total; }
};

struct Mean : Sum {
  static CKJIT_INLINE float finish(float total, float count) { return total / count; }
};

struct Norm2 : Sum {
  static CKJIT_INLINE float prepare(float x) { return x * x; }
  static CKJIT_INLINE float finish(float total, float) { return sqrtf(total); }
};

// fmaxf and fminf would drop a NaN.
struct Max : Sum {
  static CKJIT_INLINE float identity() { return -infinity(); }
  static CKJIT_INLINE float combine(float a, float b) { return a > b || a != a ? a : b; }
};

struct Min : Sum {
  static CKJIT_INLINE float identity() { return infinity(); }
  static CKJIT_INLINE float combine(float a, float b) { return a < b || a != a ? a : b; }
};

// The second call of a split reduction, whose inputs are already prepared.
template <class Operation> struct OfPartials : Operation {
  static CKJIT_INLINE float prepare(float x) { return x; }
};

}  // namespace ckjit::reduce
