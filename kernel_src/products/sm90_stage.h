// What a stage of products/sm90.hip holds. ckjit/products/sm90.py counts the same bytes.
#pragma once

#include "tile/decoding.h"
#include "tile/register_tile.h"
#include "tile/scheduler.h"
#include "tile/sm90_ring.h"

namespace ckjit::products {

using namespace tile;

inline constexpr int kConsumers = 2, kSlabRows = 64;

// The slabs of the first consumer come first. With a gate, a consumer's second slab is the gate's.
template <class Config> struct StageLayout {
  using Value = typename Config::Left::Value;
  static constexpr int kLeftRows = kConsumers * Config::kSlabs * kSlabRows;
  static constexpr int kLeftLine = Config::kDepth / kCodesIn<Value> * sizeof(Value);
  static constexpr int kSlabBytes = kSlabRows * kLeftLine;
  static constexpr int kPanelDepth = kLineBytes / sizeof(typename Config::Operand);
  static constexpr int kPanels = Config::kDepth / kPanelDepth;
  static constexpr int kPanelBytes = Config::kLength * kLineBytes;
  static constexpr int kOperandBytes = kLeftRows * kLeftLine + kPanels * kPanelBytes;

  // Each group of k that shares a scale has these floats. Those of all stages follow the operands.
  static constexpr int kGroups = Config::kDepth / Config::kScaleDepth;
  static constexpr int kLeftScales = kGiven<typename Config::Left::Scale> * kLeftRows;
  static constexpr int kZeros = kGiven<typename Config::Left::Zero> * kLeftRows;
  static constexpr int kRightScales =
      kGiven<typename Config::Right::Scale> * (Config::kRightSharesScale ? 4 : Config::kLength);
  static constexpr int kGroupFloats = kLeftScales + kZeros + kRightScales;
  static constexpr int kScaleStart = Config::kStages * kOperandBytes;
  static constexpr int kBarrierStart = kScaleStart + Config::kStages * kGroups * kGroupFloats * 4;
  static constexpr int kBytes = kBarrierStart + Config::kStages * 16;

  using Ring = StageRing<Config::kStages, kLeftRows * kLeftLine / kLineBytes,
                         kPanels * Config::kLength, kBarrierStart>;

  static CKJIT_INLINE int steps(const BlockWork& work) {
    return u32(int(work.depth) + Config::kDepth - 1) / Config::kDepth;
  }
};

template <class Config> struct Stage : StageLayout<Config>::Ring {
  using Layout = StageLayout<Config>;
  char* storage;

  CKJIT_INLINE char* left() const { return storage + this->stage * Layout::kOperandBytes; }

  CKJIT_INLINE float* left_scales(int group) const {
    return reinterpret_cast<float*>(storage + Layout::kScaleStart) +
           (this->stage * Layout::kGroups + group) * Layout::kGroupFloats;
  }
  CKJIT_INLINE float* zeros(int group) const { return left_scales(group) + Layout::kLeftScales; }
  CKJIT_INLINE float* right_scales(int group) const { return zeros(group) + Layout::kZeros; }
};

// A thread's sums, in wgmma's order.
template <class Config> using SlabSums = float[Config::kSlabs][Config::kLength / 2];

}  // namespace ckjit::products
