// The multiply-accumulate of mma.h on RDNA's WMMA instructions, in wave32. As in mma_mfma.h, a lane
// holds consecutive k, and B goes in first so that a lane's results lie in one row.
#pragma once

namespace ckjit {

template <class Element, int kM, int kN, int kK> struct MatrixMma {
  static_assert(kM == 16 && kN == 16 && kK == 16 && sizeof(Element) == 2);
#if defined(__GFX12__)
  static constexpr bool kHalvesSplitK = true;
#else
  static constexpr bool kHalvesSplitK = false;  // Both halves of the wave hold all of k.
#endif

  static constexpr int kValues = 8, kRun = kHalvesSplitK ? 4 : 1;
  static constexpr int kInstructions = 1, kReads = kHalvesSplitK ? 1 : 2;
  using Operand = Element;
  using FragmentA = Array<Vector<Element, 8>, kReads>;
  using FragmentB = FragmentA;
  using Accumulator = Native<float, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    FragmentA fragment;
#pragma unroll
    for (int i = 0; i < kReads; ++i) {
      const int half = kHalvesSplitK ? lane / 16 : i;
      fragment[i] = Vector<Element, 8>::load(tile.at(row + lane % 16, k + half * 8));
    }
    return fragment;
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return read_a(tile, row, k, lane);
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
    using Piece = Native<Choose<kSame<Element, f16>, _Float16, short>, 8 * kReads>;
    const auto first = bit_cast<Piece>(b), second = bit_cast<Piece>(a);
#if defined(__GFX12__)
#define CKJIT_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32_gfx12(first, second, total)
#else
#define CKJIT_WMMA(type) __builtin_amdgcn_wmma_f32_16x16x16_##type##_w32(first, second, total)
#endif
    if constexpr (kSame<Element, f16>) total = CKJIT_WMMA(f16);
    else total = CKJIT_WMMA(bf16);
#undef CKJIT_WMMA
  }

  static CKJIT_INLINE int row(int lane, int) { return lane % 16; }
  static CKJIT_INLINE int column(int lane, int i) {
    return kHalvesSplitK ? lane / 16 * 8 + i : 2 * i + lane / 16;
  }
};

}  // namespace ckjit
