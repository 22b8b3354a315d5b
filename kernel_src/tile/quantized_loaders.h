// The staged pipelines' loaders for quantised operands whose values cannot be copied as they are.
#pragma once

#include "tile/decoding.h"
#include "tile/staged_loader.h"
#include "tile/window.h"

namespace ckjit::tile {

// Loaded in aligned vectors along k, and decoded. A row has one zero in each block of k.
template <class Rows> struct Decoded {
  Rows window;
};

// Each element is scaled on its own. This is slow, and takes anything.
template <class Rows> struct Scaled {
  Rows window;
};

template <class Rows, class Mma, int kRows, int kDepth, int kThreads>
class StagedLoader<Decoded<Rows>, Mma, kRows, kDepth, kThreads> {
  using Stack = typename Rows::Stack;
  using Value = typename Stack::Value;
  using Zero = typename Stack::Zero;
  using Operand = typename Mma::Operand;
  // Shorter loads, where whole vectors would leave threads idle.
  static constexpr int kCodes = kMin<kMin<kVectorWidth<Value> * kCodesIn<Value>, kDepth>,
                                     kMax<kMax<kVectorWidth<Operand>, kCodesInWord>,
                                          kPowerOfTwoFactor<kRows> * kDepth / kThreads>>;
  static constexpr u32 kDown = kDepth / kCodes, kPatches = kRows * kDown;
  using Loaded = Vector<Value, kCodes / kCodesIn<Value>>;

 public:
  using Tile = SharedTile<Operand, kRows, kDepth>;
  static constexpr int kOwn = (kPatches + kThreads - 1) / kThreads;
  static constexpr int kLoads = kOwn * (1 + kGiven<Zero>);
  static constexpr int kWrites = kOwn * Tile::template kPieces<kCodes>;

  struct Registers {
    Loaded loaded[kOwn];
    Zero zeros[kOwn];
  };

  CKJIT_INLINE StagedLoader(const Decoded<Rows>& global)
      : window_(global.window), origin_(window_.stack.address(window_.origin())) {
#pragma unroll
    for (int patch = 0; patch < kOwn; ++patch) {
      const u32 row = window_.at(row_of(patch)).row - window_.origin().row;
      offsets_[patch] = (row * u32(window_.stack.values.row_stride) +
                         first_k(patch) / kCodesIn<Value>)*u32(sizeof(Value));
      zeros_[patch] = window_.first_of(window_.stack.zeros, row_of(patch));
    }
  }

  // Past `depth_inside` an element is finite, and the other operand must have zeros.
  template <bool kRagged> CKJIT_INLINE void load(Registers& registers, int k_block,
                                                 int depth_inside = kDepth,
                                                 Share share = {}) const {
    const i64 k = i64(k_block) * kDepth, step = window_.step_to(window_.stack.zeros, k);
    const char* start =
        reinterpret_cast<const char*>(origin_ + i64(k_block) * (kDepth / kCodesIn<Value>));
#pragma unroll
    for (int patch = 0; patch < kOwn; ++patch) {
      if (!share.has(patch, kOwn)) continue;
      const bool inside = !kRagged || first_k(patch) < depth_inside;
      registers.loaded[patch] = inside ? Loaded::load(start + offsets_[patch]) : Loaded{};
      if constexpr (kGiven<Zero>) registers.zeros[patch] = inside ? zeros_[patch][step] : Zero{};
    }
  }

  CKJIT_INLINE void store(const Registers& registers, Tile tile, Share share = {}) const {
#pragma unroll
    for (int patch = 0; patch < kOwn; ++patch) {
      if (!share.has(patch, kOwn)) continue;
      if (kPatches % kThreads != 0 && number(patch) >= kPatches) continue;
      const float zero = zero_at<Stack>(&registers.zeros[patch]);
      tile.write(row_of(patch), first_k(patch),
                 decoded<Operand, kGiven<Zero>>(registers.loaded[patch], zero));
    }
  }

 private:
  // Eight lanes write at once. They cover 128 bytes of each of a few rows, which the swizzle keeps
  // in different banks.
  static constexpr u32 kSideBySide = kMin<kDown, kMax<1, 128 / (kCodes * sizeof(Operand))>>;
  static constexpr u32 kTogether = 8 / kSideBySide;
  static constexpr u32 kApart = Tile::kRowBytes >= 128 ? Tile::kRowsPerLine : 1;

  static CKJIT_INLINE u32 number(int patch) { return threadIdx.x + patch * kThreads; }
  static CKJIT_INLINE int row_of(int patch) {
    const u32 group = number(patch) / (kTogether * kDown), member = number(patch) % 8 / kSideBySide;
    return (group / kApart * kTogether + member) * kApart + group % kApart;
  }
  static CKJIT_INLINE int first_k(int patch) {
    return (number(patch) / 8 * kSideBySide + number(patch) % kSideBySide) % kDown * kCodes;
  }

  Rows window_;
  const Value* origin_;
  u32 offsets_[kOwn];  // The planner checks that they fit.
  const Zero* zeros_[kOwn];
};

template <class Rows, class Mma, int kRows, int kDepth, int kThreads>
class StagedLoader<Scaled<Rows>, Mma, kRows, kDepth, kThreads> {
  using Operand = typename Mma::Operand;
  static_assert(sizeof(Operand) >= 4 && kRows * kDepth % kThreads == 0);

 public:
  using Tile = SharedTile<Operand, kRows, kDepth>;
  static constexpr int kLoads = 0, kWrites = 0;

  // The loads wait for the store, in a rolled loop. Unrolled, they would spill.
  struct Registers {
    int k_block, depth_inside;
  };

  CKJIT_INLINE StagedLoader(const Scaled<Rows>& global) : window_(global.window) {}

  template <bool kRagged> CKJIT_INLINE void load(Registers& registers, int k_block,
                                                 int depth_inside = kDepth,
                                                 Share share = {}) const {
    if (share.is_last()) registers = {k_block, depth_inside};
  }

  CKJIT_INLINE void store(const Registers& registers, Tile tile, Share share = {}) const {
    if (share.part > 0) return;
#pragma unroll 1
    for (u32 element = threadIdx.x; element < kRows * kDepth; element += kThreads) {
      const int row = element / kDepth, k = element % kDepth;
      const auto at = window_.at(row, i64(registers.k_block) * kDepth + k);
      const Operand value =
          k < registers.depth_inside ? window_.stack.template element<Operand>(at) : 0;
      tile.write(row, k, Array<Operand, 1>{{value}});
    }
  }

 private:
  Rows window_;
};

}  // namespace ckjit::tile
