// Moves one operand's tiles from global memory, through registers, into a shared tile.
#pragma once

#include "arch/schedule.h"
#include "common/straddling.h"
#include "tile/access.h"
#include "tile/shared_tile.h"

namespace ckjit::tile {

// The deepest patch, up to kDepth, that needs at most a third more than kLoads loads.
template <int kLoads, int kDepth> inline constexpr int kDeepestPatch =
    (kLoads + kDepth - 1) / kDepth * kDepth * 3 <= kLoads * 4 ? kDepth
                                                              : kDeepestPatch<kLoads, kDepth / 2>;
template <int kLoads> inline constexpr int kDeepestPatch<kLoads, 1> = 1;

// A thread moves patches. A patch is one vector, unless lines run across k and the Mma cannot
// transpose them. Then it is a few vectors, which the thread transposes in its registers.
template <class Global, class Mma, int kRows, int kDepth, int kThreads> class StagedLoader {
  using Source = typename Global::Element;
  using Operand = typename Mma::Operand;
  static constexpr int kWidth = Global::kWidth, kChunk = kVectorWidth<Operand>;
  static constexpr bool kAlongK = Global::kAlongK, kIsUnaligned = Global::kAccess == kUnaligned;
  static constexpr bool kKeepsLines = kAlongK || (Mma::kTransposesReads && kWidth == kChunk);
  using Loaded = Vector<Source, kWidth>;

  static constexpr int kFewestLoads = (kRows * kDepth / kWidth + kThreads - 1) / kThreads;
  static constexpr int kPatchLoads = kKeepsLines ? 1 : kDeepestPatch<kFewestLoads, kChunk>;
  static constexpr int kPatchRows = kAlongK ? 1 : kWidth;
  static constexpr int kPatchDepth = kAlongK ? kWidth : kPatchLoads;
  static constexpr int kPatches = (kFewestLoads + kPatchLoads - 1) / kPatchLoads;
  static_assert(kRows % kPatchRows == 0 && kDepth % kPatchDepth == 0);

 public:
  using Tile = Choose<kKeepsLines && !kAlongK, TransposedTile<Mma, kRows, kDepth>,
                      SharedTile<Operand, kRows, kDepth, kPatchRows>>;
  static constexpr int kLoads = kPatches * kPatchLoads;
  static constexpr int kWrites =
      kPatches * (Tile::kIsTransposed ? 1 : kPatchRows) * ((kPatchDepth + kChunk - 1) / kChunk);

  struct Registers {
    Choose<kIsUnaligned, Straddling<Source>, Loaded> loaded[kPatches][kPatchLoads];
    int depth_inside;
  };

  StagedLoader() = default;  // Enough to `store` what was gathered.
  CKJIT_INLINE StagedLoader(const Global& global)
      : origin_(reinterpret_cast<const char*>(global.origin)),
        k_bytes_(global.k_bytes()),
        row_bytes_(global.row_bytes()) {
    const u32 slack = kIsUnaligned ? misalignment(origin_) : 0;
    origin_ -= slack;
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      const int row = global.clamped(first_row(patch));
      offsets_[patch] = slack + Offset(row) * Offset(global.row_bytes()) +
                        Offset(first_k(patch)) * Offset(k_bytes_);
      rows_left_[patch] = lesser(global.rows - row, kWidth);
    }
  }

  // With kRagged, only the first `depth_inside` of k exist, and the rest read as zero.
  template <bool kRagged> CKJIT_INLINE void load(Registers& registers, int k_block,
                                                 int depth_inside = kDepth,
                                                 Share share = {}) const {
    const char* start = schedule::opaque(origin_ + i64(k_block) * kDepth * k_bytes_);
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if (!share.has(patch, kPatches)) continue;
#pragma unroll
      for (int k = 0; k < kPatchLoads; ++k) {
        const bool inside = !kRagged || first_k(patch) + k < depth_inside;
        auto& loaded = registers.loaded[patch][k];
        if constexpr (kIsUnaligned) {
          const int k_left = kRagged ? lesser(depth_inside - first_k(patch), kWidth) : kWidth;
          const int count = kAlongK ? k_left : rows_left_[patch];
          loaded = inside ? Straddling<Source>::load(start, offset_of(patch, k), count)
                          : Straddling<Source>{};
        } else {
          loaded = inside ? Loaded::load(start + k * k_bytes_ + aligned_offset(patch)) : Loaded{};
        }
      }
    }
    if (share.is_last()) registers.depth_inside = depth_inside;
  }

  // In place of `load`, for lines that lie anywhere. fetch(row, k) gives the vector from there on.
  template <class Fetch> static CKJIT_INLINE void gather(Registers& registers, Fetch fetch) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int patch = load / kPatchLoads, k = load % kPatchLoads;
      registers.loaded[patch][k] = fetch(first_row(patch), first_k(patch) + k);
    }
  }

  CKJIT_INLINE void store(const Registers& registers, Tile tile, Share share = {}) const {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if (!share.has(patch, kPatches)) continue;
      if (kTilePatches % kWaves != 0 && dealt(patch) >= kTilePatches) continue;
      const auto loaded =
          array_of<kPatchLoads>([&](int k) { return settled(registers, patch, k); });
      const Tile target = tile.below(kStacked ? patch * (kThreads / kDown) : 0);
      const int top = first_row(kStacked ? 0 : patch), left = first_k(kStacked ? 0 : patch);
      if constexpr (kKeepsLines && kSame<Source, Operand>) {
        loaded[0].store(target.at(top, left));
      } else {
#pragma unroll
        for (int row = 0; row < kPatchRows; ++row) {
          Array<Operand, kPatchDepth> values;
#pragma unroll
          for (int k = 0; k < kPatchDepth; ++k) {
            values[k] = convert<Operand>(kAlongK ? loaded[0].unpack()[k] : loaded[k].unpack()[row]);
          }
          target.write(top + row, left, values);
        }
      }
    }
  }

 private:
  // 32-bit offsets from a common base save registers; the planner checks that they fit.
  using Offset = Choose<kWidth == 1, i64, u32>;
  static constexpr u32 kAcross = kRows / kPatchRows, kDown = kDepth / kPatchDepth;
  static constexpr u32 kTilePatches = kAcross * kDown, kWaves = kThreads / kWaveSize;
  static constexpr bool kHasSpareThreads = kPatches * kThreads > kTilePatches;
  // Eight vectors side by side are a cache line, and the swizzle keeps that many apart.
  static constexpr u32 kSideBySide = kWidth == 1 ? kAcross : kMin<8, kPowerOfTwoFactor<kAcross>>;
  // Widened vectors are written a half at a time, to every other unit. So eight lanes take two
  // rows, whose swizzles give one the even units and the other the odd.
  static constexpr bool kPairsRows = kAlongK && kWidth == 2 * kChunk && kDown >= 4;
  // Where a thread's patches lie whole rows apart, they can share address registers.
  static constexpr bool kStacked =
      kAlongK && !kHasSpareThreads && kThreads % (kPairsRows ? 4 * kDown : kDown) == 0;

  // A spare thread repeats a patch of its own wave, which is neither a race nor a branch.
  static CKJIT_INLINE u32 dealt(int patch) {
    if constexpr (!kHasSpareThreads) return threadIdx.x + patch * kThreads;
    constexpr u32 kShare = (kTilePatches + kWaves - 1) / kWaves;
    return threadIdx.x / kWaveSize * kShare +
           (threadIdx.x % kWaveSize + patch * kWaveSize) % kShare;
  }
  static CKJIT_INLINE u32 number(int patch) {
    return kTilePatches % kWaves != 0 ? dealt(patch) % kTilePatches : dealt(patch);
  }
  static CKJIT_INLINE int first_row(int patch) {
    if constexpr (kPairsRows) {
      constexpr u32 kApart = Tile::kRowsPerLine;
      const u32 pair = number(patch) / (2 * kDown);
      return (pair / kApart * 2 + number(patch) / 4 % 2) * kApart + pair % kApart;
    } else if constexpr (kAlongK) return number(patch) / kDown;
    else
      return (number(patch) / (kSideBySide * kDown) * kSideBySide + number(patch) % kSideBySide) *
             kPatchRows;
  }
  static CKJIT_INLINE int first_k(int patch) {
    if constexpr (kPairsRows) return (number(patch) / 8 * 4 + number(patch) % 4) % kDown * kWidth;
    else return number(patch) / (kAlongK ? 1 : kSideBySide) % kDown * kPatchDepth;
  }

  // NVIDIA would hold a 64-bit address for each patch, which the largest tiles have no room for.
  CKJIT_INLINE Offset aligned_offset(int patch) const {
    constexpr bool kAreEvenlySpaced = kStacked && !Global::kIsGathered;
    if constexpr (schedule::kHoistsWholeAddresses && kAreEvenlySpaced && kWidth > 1 &&
                  kPatches > 2) {
      const u32 below = patch * (kThreads / kDown) * row_bytes_;
      return lesser(schedule::opaque(offsets_[0]) + below, offsets_[kPatches - 1]);
    }
    return offsets_[patch];
  }

  CKJIT_INLINE u32 offset_of(int patch, int k) const { return offsets_[patch] + k * u32(k_bytes_); }

  // Tiles lie whole vectors apart, so a load is as far from alignment in each.
  CKJIT_INLINE Loaded settled(const Registers& registers, int patch, int k) const {
    if constexpr (kIsUnaligned) {
      const Loaded vector = registers.loaded[patch][k].from_byte(offset_of(patch, k));
      return kAlongK ? cut_off(vector, registers.depth_inside - first_k(patch)) : vector;
    } else {
      return registers.loaded[patch][k];
    }
  }

  const char* origin_;
  i64 k_bytes_;
  u32 row_bytes_;
  Offset offsets_[kPatches];
  int rows_left_[kPatches];
};

}  // namespace ckjit::tile
