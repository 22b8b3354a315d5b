// A lane's rows of a quantised or plain operand, on their way to the matrix instruction.
#pragma once

#include "arch/schedule.h"
#include "tile/decoding.h"
#include "tile/register_tile.h"
#include "tile/window.h"

namespace ckjit::tile {

// In a step, the lane has kRun consecutive k of each row. Rows are whole, aligned vectors. Of each
// 16, only the first kUsedRows matter.
template <class Rows, class Direct, int kRepeats, int kRun, int kUsedRows = 16> class RunStream {
  using Stack = typename Rows::Stack;
  using Value = typename Stack::Value;
  using Scale = typename Stack::Scale;
  using Zero = typename Stack::Zero;
  using Mma = typename Direct::Mma;
  using Operand = typename Mma::Operand;
  static constexpr int kCodes = kMin<kRun, kVectorWidth<Value> * kCodesIn<Value>>;
  static constexpr int kVectors = kRun / kCodes, kRows = kRepeats * Direct::kRows;
  static constexpr float kFactor = kIsHalved<Operand, Value> ? 2 : 1;
  using Loaded = Vector<Value, kCodes / kCodesIn<Value>>;

 public:
  static constexpr int kPieces = kRun / Direct::kDepth;

  struct Step {
    Array<Loaded, kVectors> values[kRows];
    Scale scales[kRows];
    Zero zeros[kRows];
  };

  RunStream() = default;
  CKJIT_INLINE RunStream(const Rows& window, int depth) : window_(window), depth_(depth) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = i / Direct::kRows * 16 + Direct::row(lane_index(), i % Direct::kRows);
      values_[i] = window.stack.address(window.at(row, in_step()));
      scales_[i] = window.first_of(window.stack.scales, row);
      zeros_[i] = window.first_of(window.stack.zeros, row);
    }
#pragma unroll
    for (int i = 0; i < Mma::kValues; ++i) {
      column_scales_[i] = window.first_of(window.stack.scales, Mma::column(lane_index(), i));
    }
  }

  // The step from first + ahead on, of which the last is a constant. Only one with kRagged may pass
  // the end, where its bits are zeros. kOnce says that no other block reads these rows.
  template <bool kRagged, bool kOnce> CKJIT_INLINE Step load(int first, int ahead = 0) const {
    const int k = first + ahead;
    Step step = {};
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (Direct::row(0, row % Direct::kRows) >= kUsedRows) continue;
      step.values[row] = array_of<kVectors>([&](int i) {
        const Value* from =
            values_[row] + u32(first) / kCodesIn<Value> + (ahead + i * kCodes) / kCodesIn<Value>;
        if (kRagged && k + in_step() + i * kCodes >= depth_) return Loaded{};
        if constexpr (kOnce && sizeof(Loaded) == 16 && kVectors == 1) {
          return Loaded{load_from_run(reinterpret_cast<const Bits128*>(from))};
        } else {
          return Loaded::load(from);
        }
      });
      const Stack& stack = window_.stack;
      if constexpr (kGiven<Scale>)
        step.scales[row] = scales_[row][window_.step_to(stack.scales, k)];
      if constexpr (kGiven<Zero>) step.zeros[row] = zeros_[row][window_.step_to(stack.zeros, k)];
    }
    return step;
  }

  static CKJIT_INLINE auto fragments(const Step& step, int repeat) {
    Array<typename Direct::Fragment, kPieces> fragments;
#pragma unroll
    for (int i = 0; i < Direct::kRows; ++i) {
      const int row = repeat * Direct::kRows + i;
      const float zero = zero_at<Stack>(&step.zeros[row]);
      const auto run = array_of<kVectors>(
          [&](int at) { return decoded<Operand, kGiven<Zero>>(step.values[row][at], zero); });
      const auto pieces = bit_cast<Array<Vector<Operand, Direct::kDepth>, kPieces>>(run);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) fragments[piece][i] = pieces[piece];
    }
    return fragments;
  }

  // For the first operand: that of one of this lane's rows.
  static CKJIT_INLINE float scale(const Step& step, int repeat, int row) {
    return as_factor(&step.scales[repeat * Direct::kRows + row]);
  }

  // For the second: that of each value of an accumulator.
  CKJIT_INLINE auto column_scales(int k) const {
    const i64 step = window_.step_to(window_.stack.scales, k);
    return array_of<Mma::kValues>([&](int i) { return as_factor(column_scales_[i] + step); });
  }

 private:
  static CKJIT_INLINE int in_step() { return Direct::group(lane_index()) * kRun; }

  static CKJIT_INLINE float as_factor(const Scale* scale) {
    if constexpr (kGiven<Scale>) return scale_as<float>(*scale) * kFactor;
    else return kFactor;
  }

  Rows window_;
  int depth_;
  const Value* values_[kRows];
  const Scale *scales_[kRows], *column_scales_[Mma::kValues];
  const Zero* zeros_[kRows];
};

}  // namespace ckjit::tile
