// Moves one operand's tiles from global memory, through registers, into a shared tile.
#pragma once

#include "common/straddling.h"
#include "gemm/access.h"
#include "gemm/shared_tile.h"

namespace ckjit::gemm {

// An operand as rows (of M for A, of N for B) by k. Strides are in elements.
struct OperandStrides {
  i64 row, k;
};

// A thread moves patches. When k is the contiguous axis, a patch is one vector of a row. Otherwise
// it is a few vectors that run across rows, which the thread transposes in its registers.
// Aligned lines must be whole vectors, or padded with zeros.
template <class Source, class Operand, int kRows, int kDepth, int kThreads, bool kAlongK,
          Access kAccess>
class TileLoader {
 public:
  static constexpr int kWidth = kAccess == kAnyStrides ? 1 : kVectorWidth<Source>;
  using Tile = SharedTile<Operand, kRows, kDepth, !kAlongK && (kWidth > 1)>;
  using Loaded = Vector<Source, kWidth>;

  static constexpr int kLoads = (kRows * kDepth / kWidth + kThreads - 1) / kThreads;
  static constexpr int kPatchLoads = kAlongK ? 1 : kMin<kPowerOfTwoFactor<kLoads>, Tile::kChunk>;
  static constexpr int kPatchRows = kAlongK ? 1 : kWidth;
  static constexpr int kPatchDepth = kAlongK ? kWidth : kPatchLoads;
  static constexpr int kPatches = kLoads / kPatchLoads;
  static constexpr int kWrites = kPatches * kPatchRows * Tile::template kPieces<kPatchDepth>;
  static_assert(kRows % kPatchRows == 0 && kDepth % kPatchDepth == 0);

  struct Registers {
    Choose<kAccess == kUnaligned, Straddling<Source>, Loaded> loaded[kPatches][kPatchLoads];
    int depth_inside;
  };

  // `origin` is the block's first element. Rows past the edge repeat the last ones: they only feed
  // results that are never stored, so the main loop needs no guard.
  CKJIT_INLINE TileLoader(const Source* origin, OperandStrides strides, int rows_inside)
      : origin_(reinterpret_cast<const char*>(origin)),
        k_bytes_((kAlongK && kWidth > 1 ? 1 : strides.k) * i64(sizeof(Source))) {
    const u32 slack = kAccess == kUnaligned ? misalignment(origin) : 0;
    origin_ -= slack;
    const i64 row_bytes = strides.row * i64(sizeof(Source));
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      const int row = lesser(first_row(patch), (rows_inside - 1) / kPatchRows * kPatchRows);
      offsets_[patch] =
          slack + Offset(row) * Offset(row_bytes) + Offset(first_k(patch)) * Offset(k_bytes_);
      rows_left_[patch] = lesser(rows_inside - row, kWidth);
    }
  }

  // With kRagged, only the first `depth_inside` of k exist, and the rest read as zero.
  template <bool kRagged>
  CKJIT_INLINE void load(Registers& registers, int tile, int depth_inside) const {
    const char* start = origin_ + i64(tile) * kDepth * k_bytes_;
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
#pragma unroll
      for (int k = 0; k < kPatchLoads; ++k) {
        const bool inside = !kRagged || first_k(patch) + k < depth_inside;
        auto& loaded = registers.loaded[patch][k];
        if constexpr (kAccess == kUnaligned) {
          const int k_left = kRagged ? lesser(depth_inside - first_k(patch), kWidth) : kWidth;
          const int count = kAlongK ? k_left : rows_left_[patch];
          loaded = inside ? Straddling<Source>::load(start, offset_of(patch, k), count)
                          : Straddling<Source>{};
        } else {
          loaded = inside ? Loaded::load(start + k * k_bytes_ + offsets_[patch]) : Loaded{};
        }
      }
    }
    registers.depth_inside = depth_inside;
  }

  CKJIT_INLINE void store(const Registers& registers, Tile tile) const {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch) {
      if (kPatches * kThreads > kTilePatches && threadIdx.x + patch * kThreads >= kTilePatches)
        break;
      const auto loaded =
          array_of<kPatchLoads>([&](int k) { return settled(registers, patch, k); });
      // Where a thread's patches lie one below the other, they share an address register.
      constexpr bool kStacked = kAlongK && kThreads % kDown == 0;
      const Tile target = tile.below(kStacked ? patch * (kThreads / kDown) : 0);
      const int top = first_row(kStacked ? 0 : patch), left = first_k(kStacked ? 0 : patch);
      if constexpr (kAlongK && kSame<Source, Operand>) {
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
  static constexpr u32 kTilePatches = kAcross * kDown;
  // Eight vectors side by side are a cache line, and the swizzle keeps that many apart.
  static constexpr u32 kSideBySide = kWidth == 1 ? kAcross : kMin<8, kPowerOfTwoFactor<kAcross>>;

  // Threads left over in a small tile load a patch again and do not store it.
  static CKJIT_INLINE u32 number(int patch) {
    const u32 flat = threadIdx.x + patch * kThreads;
    return kPatches * kThreads > kTilePatches ? flat % kTilePatches : flat;
  }
  static CKJIT_INLINE int first_row(int patch) {
    if constexpr (kAlongK) return number(patch) / kDown;
    else
      return (number(patch) / (kSideBySide * kDown) * kSideBySide + number(patch) % kSideBySide) *
             kPatchRows;
  }
  static CKJIT_INLINE int first_k(int patch) {
    return number(patch) / (kAlongK ? 1 : kSideBySide) % kDown * kPatchDepth;
  }

  CKJIT_INLINE u32 offset_of(int patch, int k) const { return offsets_[patch] + k * u32(k_bytes_); }

  // Tiles lie whole vectors apart, so a load is as far from alignment in each.
  CKJIT_INLINE Loaded settled(const Registers& registers, int patch, int k) const {
    if constexpr (kAccess == kUnaligned) {
      const Loaded vector = registers.loaded[patch][k].from_byte(offset_of(patch, k));
      return kAlongK ? cut_off(vector, registers.depth_inside - first_k(patch)) : vector;
    } else {
      return registers.loaded[patch][k];
    }
  }

  const char* origin_;
  i64 k_bytes_;
  Offset offsets_[kPatches];
  int rows_left_[kPatches];
};

}  // namespace ckjit::gemm
