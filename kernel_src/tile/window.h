// The rows of a quantised or plain stack that one block multiplies.
#pragma once

#include "common/quantized.h"
#include "tile/access.h"

namespace ckjit::tile {

// With kGathers, a row of the product is the stack's row indices[row].
template <class StackType, bool kGathers> struct Window {
  using Stack = StackType;
  using At = typename Stack::At;
  static constexpr bool kIsGathered = kGathers;

  Stack stack;
  At corner;
  int rows;
  const i32* indices;

  // In the stack. Rows past the edge repeat the last.
  CKJIT_INLINE At at(int row, i64 k = 0) const {
    const i64 own = corner.row + lesser(row, rows - 1);
    return {corner.batch, kGathers ? indices[own] : own, corner.column + k};
  }

  // No row lies before it.
  CKJIT_INLINE At origin() const {
    return {corner.batch, kGathers ? 0 : corner.row, corner.column};
  }

  // The first scale or zero of a row, and the step from there to that at some k, below 2^31.
  template <class Part> CKJIT_INLINE auto first_of(const Part& part, int row) const {
    return part.at({corner.batch, i64(stack.block_rows.quotient(at(row).row)), 0});
  }
  template <class Part> CKJIT_INLINE i64 step_to(const Part& part, u32 k) const {
    return stack.block_columns.narrowed().quotient(u32(corner.column) + k) * part.column_stride;
  }
};

// Its values as a GlobalOperand, which every pipeline can load.
template <class Rows, bool kAlongK, Access kAccess> struct AsStored
    : GlobalOperand<typename Rows::Stack::Value, kAlongK, kAccess> {
  using Global = GlobalOperand<typename Rows::Stack::Value, kAlongK, kAccess>;
  static constexpr bool kIsGathered = Rows::kIsGathered;
  Rows window;

  CKJIT_INLINE AsStored(const Rows& window)
      : Global{window.stack.values.at(window.origin()), window.stack.values.row_stride,
               window.stack.values.column_stride, window.rows},
        window(window) {}

  CKJIT_INLINE int clamped(int row) const {
    return kIsGathered ? window.at(row).row : Global::clamped(row);
  }
};

}  // namespace ckjit::tile
