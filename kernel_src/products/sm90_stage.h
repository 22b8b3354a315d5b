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

  // The scales have a ring of their own, since a row's are loaded together for a chunk of several
  // groups of k. One by one they would take a fifth of shared memory's time.
  static constexpr int kLeftScales = kGiven<typename Config::Left::Scale> * kLeftRows;
  static constexpr int kZeros = kGiven<typename Config::Left::Zero> * kLeftRows;
  static constexpr int kRightScales =
      kGiven<typename Config::Right::Scale> * (Config::kRightSharesScale ? 1 : Config::kLength);
  static constexpr bool kIsScaled = kLeftScales + kRightScales > 0;
  static constexpr int kGroups = Config::kDepth / Config::kScaleDepth;
  static constexpr int kChunkGroups = Config::kChunkGroups, kChunks = 2;
  // The padding keeps a row's groups in different banks.
  static constexpr int kGroupFloats =
      kIsScaled * ((kLeftScales + kZeros + kRightScales + 27) / 32 * 32 + 4);
  static constexpr int kScaleStart = Config::kStages * kOperandBytes;
  static constexpr int kBarrierStart = kScaleStart + kChunks * kChunkGroups * kGroupFloats * 4;
  // The numbers of coming tiles, and then their barriers.
  static constexpr int kQueued = 2, kQueueStart = kBarrierStart + (Config::kStages + kChunks) * 16;
  static constexpr int kBytes = kQueueStart + Config::kIsGrouped * (1 + kQueued) * 16;

  using ChunkRing = StageRing<kChunks, 0, 0, kBarrierStart + Config::kStages * 16>;
  using QueueRing = StageRing<kQueued, 0, 0, kQueueStart + 16>;
  using Ring = StageRing<Config::kStages, kLeftRows * kLeftLine / kLineBytes,
                         kPanels * Config::kLength, kBarrierStart>;

  static CKJIT_INLINE int steps(const BlockWork& work) {
    return u32(int(work.depth) + Config::kDepth - 1) / Config::kDepth;
  }
};

template <class Config> struct Stage : StageLayout<Config>::Ring {
  using Layout = StageLayout<Config>;
  char* storage;
  typename Layout::ChunkRing chunk{this->shared};
  int first_group = 0;  // This stage's, in its chunk.

  CKJIT_INLINE char* left() const { return storage + this->stage * Layout::kOperandBytes; }

  CKJIT_INLINE float* left_scales(int group) const {
    return reinterpret_cast<float*>(storage + Layout::kScaleStart) +
           (chunk.stage * Layout::kChunkGroups + first_group + group) * Layout::kGroupFloats;
  }
  CKJIT_INLINE float* zeros(int group) const { return left_scales(group) + Layout::kLeftScales; }
  CKJIT_INLINE float* right_scales(int group) const { return zeros(group) + Layout::kZeros; }
};

// An operand's rows in a tile.
struct Rows {
  int first, count;

  // Those past the edge repeat the last.
  CKJIT_INLINE int row(int nth) const { return first + lesser(nth, count - 1); }
};

struct Tile {
  Rows left, right;
  int batch;

  template <bool kTransposed> static CKJIT_INLINE Tile of(const BlockWork& work) {
    const Rows of_a = {int(work.row), work.extent.rows};
    const Rows of_b = {int(work.column), work.extent.columns};
    return {kTransposed ? of_b : of_a, kTransposed ? of_a : of_b, int(work.batch)};
  }
};

// A thread's sums, in wgmma's order.
template <class Config> using SlabSums = float[Config::kSlabs][Config::kLength / 2];

}  // namespace ckjit::products
