// What a mask holds along one of its rows or columns, on the way to a MaskSpan.
#pragma once

#include "attention/mask_spans.h"
#include "common/matrix_walk.h"

namespace ckjit::attention {

struct MaskSurvey {
  Interval shown;
  int unchanged;

  static CKJIT_INLINE MaskSurvey empty() { return {kNoToken, 0}; }

  template <class Mask> CKJIT_INLINE void add(float value, int token) {
    const bool hides = value == (kSame<Mask, bool> ? 0 : -infinity());
    const Interval own = hides ? kNoToken : Interval{token, token + 1};
    *this = merge(*this, {own, kSame<Mask, bool> ? !hides : value == 0});
  }

  static CKJIT_INLINE MaskSurvey merge(MaskSurvey a, MaskSurvey b) {
    return {a.shown.joined(b.shown), a.unchanged + b.unchanged};
  }

  // Each token had so many `values`, and stands for so many `others`.
  CKJIT_INLINE MaskSpan span(int values, int others) const {
    if (shown.first >= shown.end) return {kNoToken, true};
    return {{shown.first * others, shown.end * others},
            unchanged == (shown.end - shown.first) * values};
  }
};

}  // namespace ckjit::attention
