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
  // What one instruction takes from a lane: one wide element, or several bytes of narrow ones.
#if defined(__gfx950__)
  static constexpr int kPieceBytes = sizeof(Element) == 2 ? 2 * kLaneDepth : 8;
#elif defined(__gfx90a__)
  static constexpr int kPieceBytes = sizeof(Element) == 1 ? 4 : 8;
#else
  static constexpr int kPieceBytes = 8;
#endif
  static constexpr int kInstructionDepth = sizeof(Element) >= 4 ? 1 : kPieceBytes / sizeof(Element);

  static constexpr int kValues = kM * kN / kWaveSize, kRun = kSame<Element, double> ? 1 : 4;
  static constexpr int kInstructions = kLaneDepth / kInstructionDepth, kReads = 1;
  using Operand = Element;
  using Sum = SumOf<Element>;
  using FragmentA = Vector<Element, kLaneDepth>;
  using FragmentB = FragmentA;
  using Accumulator = Native<Sum, kValues>;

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
    return (i / kRun * kLaneGroups + lane / kM) * kRun + i % kRun;
  }

 private:
  using Scalar =
      Choose<kSame<Element, f16>, _Float16, Choose<kInstructionDepth == 8, __bf16, short>>;
  using Bytes = Choose<kPieceBytes == 8, long, int>;
  using Piece = Choose<(sizeof(Element) >= 4), Sum,
                       Choose<sizeof(Element) == 1, Bytes, Native<Scalar, kInstructionDepth>>>;

  static CKJIT_INLINE Accumulator instruction(Piece first, Piece second, Accumulator total) {
#define CKJIT_MFMA(large, small)                                                               \
  if constexpr (kM == 32) return __builtin_amdgcn_mfma_##large(first, second, total, 0, 0, 0); \
  else return __builtin_amdgcn_mfma_##small(first, second, total, 0, 0, 0);
    if constexpr (kSame<Element, double>) {
      return __builtin_amdgcn_mfma_f64_16x16x4f64(first, second, total, 0, 0, 0);
    } else if constexpr (kSame<Element, float>) {
      CKJIT_MFMA(f32_32x32x2f32, f32_16x16x4f32)
#if defined(__gfx90a__)
    } else if constexpr (kSame<Sum, int>) {
      CKJIT_MFMA(i32_32x32x8i8, i32_16x16x16i8)
#else
    } else if constexpr (kSame<Sum, int>) {
      CKJIT_MFMA(i32_32x32x16_i8, i32_16x16x32_i8)
    } else if constexpr (kSame<Element, e4m3fn> || kSame<Element, e4m3fnuz>) {
      CKJIT_MFMA(f32_32x32x16_fp8_fp8, f32_16x16x32_fp8_fp8)
    } else if constexpr (kIsFloat8<Element>) {
      CKJIT_MFMA(f32_32x32x16_bf8_bf8, f32_16x16x32_bf8_bf8)
#endif
#if defined(__gfx950__)
    } else if constexpr (kInstructionDepth == 8 && kSame<Element, f16>) {
      CKJIT_MFMA(f32_32x32x16_f16, f32_16x16x32_f16)
    } else if constexpr (kInstructionDepth == 8) {
      CKJIT_MFMA(f32_32x32x16_bf16, f32_16x16x32_bf16)
#endif
    } else if constexpr (kSame<Element, f16>) {
      CKJIT_MFMA(f32_32x32x8f16, f32_16x16x16f16)
    } else {
      CKJIT_MFMA(f32_32x32x8bf16_1k, f32_16x16x16bf16_1k)
    }
#undef CKJIT_MFMA
  }
};

}  // namespace ckjit
