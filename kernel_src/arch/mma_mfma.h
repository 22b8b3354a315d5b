// The multiply-accumulate of mma.h on CDNA's MFMA instructions.
//
// A lane reads consecutive k in one access and feeds them to successive instructions. That is not
// the order of k that they document, but A and B agree, so the sum is the same. B goes in as the
// first operand: the result comes out transposed, which gives each lane runs of adjacent columns.
#pragma once

namespace ckjit {

template <class Element, int kM, int kN, int kK> struct MatrixMma {
  static_assert(kM == kN && (kM == 16 || kM == 32));
  static constexpr int kLaneGroups = kWaveSize / kM;
  static constexpr int kLaneDepth = kK / kLaneGroups;
#if defined(__gfx950__)
  static constexpr int kInstructionDepth = sizeof(Element) == 4 ? 1 : kLaneDepth;
#else
  static constexpr int kInstructionDepth = sizeof(Element) == 4 ? 1 : 4;
#endif

  static constexpr int kValues = kM * kN / kWaveSize, kRun = 4;
  static constexpr int kInstructions = kLaneDepth / kInstructionDepth, kReads = 1;
  using Operand = Element;
  using FragmentA = Vector<Element, kLaneDepth>;
  using FragmentB = FragmentA;
  using Accumulator = Native<float, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    return FragmentA::load(tile.at(row + lane % kM, k + lane / kM * kLaneDepth));
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return read_a(tile, row, k, lane);
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
    using Pieces = Array<Piece, kInstructions>;
    const auto from_a = bit_cast<Pieces>(a.bits), from_b = bit_cast<Pieces>(b.bits);
#pragma unroll
    for (int i = 0; i < kInstructions; ++i) total = instruction(from_b[i], from_a[i], total);
  }

  static CKJIT_INLINE int row(int lane, int) { return lane % kM; }
  static CKJIT_INLINE int column(int lane, int i) {
    return (i / 4 * kLaneGroups + lane / kM) * 4 + i % 4;
  }

 private:
  using Scalar =
      Choose<kSame<Element, f16>, _Float16, Choose<kInstructionDepth == 8, __bf16, short>>;
  using Piece = Choose<kSame<Element, float>, float, Native<Scalar, kInstructionDepth>>;

  static CKJIT_INLINE Accumulator instruction(Piece first, Piece second, Accumulator total) {
#define CKJIT_MFMA(large, small)                                                                   \
  if constexpr (kM == 32) return __builtin_amdgcn_mfma_f32_##large(first, second, total, 0, 0, 0); \
  else return __builtin_amdgcn_mfma_f32_##small(first, second, total, 0, 0, 0);
    if constexpr (kSame<Element, float>) {
      CKJIT_MFMA(32x32x2f32, 16x16x4f32)
#if defined(__gfx950__)
    } else if constexpr (kInstructionDepth == 8 && kSame<Element, f16>) {
      CKJIT_MFMA(32x32x16_f16, 16x16x32_f16)
    } else if constexpr (kInstructionDepth == 8) {
      CKJIT_MFMA(32x32x16_bf16, 16x16x32_bf16)
#endif
    } else if constexpr (kSame<Element, f16>) {
      CKJIT_MFMA(32x32x8f16, 16x16x16f16)
    } else {
      CKJIT_MFMA(32x32x8bf16_1k, 16x16x16bf16_1k)
    }
#undef CKJIT_MFMA
  }
};

}  // namespace ckjit
