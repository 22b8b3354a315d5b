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
  static constexpr int kLaneDepth = kK / kLaneGroups, kLaneBytes = kLaneDepth * sizeof(Element);
  // What one instruction takes from a lane: one wide element, or several bytes of narrow ones.
#if defined(__gfx950__)
  static constexpr int kPieceBytes = kIsFloat8<Element> && kLaneBytes < 32 ? 8 : kLaneBytes;
  static constexpr bool kTransposesReads = sizeof(Element) <= 2 && kLaneBytes >= 16;
#elif defined(__gfx90a__)
  static constexpr int kPieceBytes = sizeof(Element) == 1 ? 4 : 8;
  static constexpr bool kTransposesReads = false;
#else
  static constexpr int kPieceBytes = 8;
  static constexpr bool kTransposesReads = false;
#endif
  static constexpr int kInstructionDepth = sizeof(Element) >= 4 ? 1 : kPieceBytes / sizeof(Element);

  static constexpr int kValues = kM * kN / kWaveSize, kRun = kSame<Element, double> ? 1 : 4;
  static constexpr int kRowsOfLane = 1, kRowLanes = kLaneGroups, kRowLaneStride = kM;
  static constexpr int kInstructions = kLaneDepth / kInstructionDepth;
  static constexpr int kReads = kMax<1, kLaneBytes / 16>, kReadDepth = kLaneDepth / kReads;
  static constexpr int kTransposedUnit = 16 * sizeof(Element);
  using Operand = Element;
  using Sum = SumOf<Element>;
  using FragmentA = Vector<Element, kLaneDepth>;
  using FragmentB = FragmentA;
  using Accumulator = Native<Sum, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    return bit_cast<FragmentA>(array_of<kReads>([&](int i) {
      const int first = k + i * kLaneGroups * kReadDepth, lane_k = lane / kM * kReadDepth;
      if constexpr (Tile::kIsTransposed) return read_transposed(tile, row, first, lane_k, lane);
      else return Vector<Element, kReadDepth>::load(tile.at(row + lane % kM, first + lane_k));
    }));
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return read_a(tile, row, k, lane);
  }

  // Half a wave reads together, from two runs of k that are a run apart. This makes them adjacent.
  static CKJIT_INLINE u32 line_of(u32 k) {
    constexpr u32 kLow = kTransposedDepth, kHigh = 2 * kTransposedDepth;
    return (k & ~(kLow | kHigh)) | (k & kLow) << 1 | (k & kHigh) >> 1;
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

  static CKJIT_INLINE int row_of_lane(int) { return 0; }

  static CKJIT_INLINE FragmentA as_operand(const Accumulator* totals, int k, int) {
    static_assert(sizeof(Element) == 2);
    return bit_cast<FragmentA>(array_of<kLaneDepth / 2>([&](int pair) {
      const int first = k / kLaneGroups + 2 * pair;
      const Accumulator& total = totals[first / kValues];
      return rounded_pair<Element>(total[first % kValues], total[first % kValues + 1]);
    }));
  }

  // A lane's runs of columns lie apart, and become adjacent k.
  static CKJIT_INLINE u32 column_at(u32 k) {
    const u32 group = k % kK / kLaneDepth, run = k % kLaneDepth / kRun;
    return k / kK * kK + (run * kLaneGroups + group) * kRun + k % kRun;
  }

 private:
  static constexpr int kTransposedDepth = 8 / sizeof(Element);
  using Scalar =
      Choose<kSame<Element, f16>, _Float16, Choose<kInstructionDepth == 8, __bf16, short>>;
  using Bytes = Choose<kPieceBytes == 4, int,
                       Choose<kPieceBytes == 8, long, Native<int, kMax<kPieceBytes / 4, 2>>>>;
  using Piece = Choose<(sizeof(Element) >= 4), Sum,
                       Choose<sizeof(Element) == 1, Bytes, Native<Scalar, kInstructionDepth>>>;

#if defined(__gfx950__)
  // Sixteen lanes each name 8 bytes of a block that is 16 rows wide, and get one row's k.
  template <class Tile>
  static CKJIT_INLINE auto read_transposed(const Tile& tile, int row, int k, int lane_k, u32 lane) {
    constexpr u32 kLanesPerLine = 16 / kTransposedDepth;
    row += lane % kM / 16 * 16 + lane % kLanesPerLine * kTransposedDepth;
    return array_of<2>([&](int half) {
      using Words = Choose<sizeof(Element) == 2, Native<short, 4>, Native<int, 2>>;
      const auto from =
          (__attribute__((address_space(3))) Words*)tile.deeper(k + half * kTransposedDepth)
              .at(row, lane_k + lane % 16 / kLanesPerLine);
      if constexpr (sizeof(Element) == 2) return __builtin_amdgcn_ds_read_tr16_b64_v4i16(from);
      else return __builtin_amdgcn_ds_read_tr8_b64_v2i32(from);
    });
  }
#else
  template <class Tile> static CKJIT_INLINE void read_transposed(const Tile&, int, int, int, u32);
#endif

  static CKJIT_INLINE Accumulator instruction(Piece first, Piece second, Accumulator total) {
#define CKJIT_MFMA(large, small)                                                               \
  if constexpr (kM == 32) return __builtin_amdgcn_mfma_##large(first, second, total, 0, 0, 0); \
  else return __builtin_amdgcn_mfma_##small(first, second, total, 0, 0, 0);
    if constexpr (kSame<Element, double>) {
      return __builtin_amdgcn_mfma_f64_16x16x4f64(first, second, total, 0, 0, 0);
    } else if constexpr (kSame<Element, float>) {
      CKJIT_MFMA(f32_32x32x2f32, f32_16x16x4f32)
#if defined(__gfx950__)
    } else if constexpr (kSame<Sum, int>) {
      CKJIT_MFMA(i32_32x32x32_i8, i32_16x16x64_i8)
    } else if constexpr (kPieceBytes == 32) {
      // Scales that are the constant 0 pick the instruction that has none.
      constexpr int kFormat = kSame<Element, e5m2>;
      return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(first, second, total, kFormat,
                                                              kFormat, 0, 0, 0, 0);
#endif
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
