// The multiply-accumulate of mma.h on RDNA's WMMA instructions, in wave32. As in mma_mfma.h, a lane
// holds consecutive k, and B goes in first so that a lane's results lie in one row.
#pragma once

namespace ckjit {

template <class Element, int kM, int kN, int kK> struct MatrixMma {
  static_assert(kM == 16 && kN == 16 && kK * sizeof(Element) == 32 && sizeof(Element) <= 2);
  static constexpr int kChunk = kVectorWidth<Element>;
#if defined(__GFX12__)
  static constexpr bool kHalvesSplitK = true;
#else
  static constexpr bool kHalvesSplitK = false;  // Both halves of the wave hold all of k.
#endif

  static constexpr int kValues = 8, kRun = kHalvesSplitK ? 4 : 1;
  static constexpr int kInstructions = kK / 16, kReads = kHalvesSplitK ? 1 : 2;
  static constexpr int kRowsOfLane = 1, kRowLanes = 2, kRowLaneStride = 16;
  static constexpr bool kTransposesReads = false;
  using Operand = Element;
  using Sum = SumOf<Element>;
  using FragmentA = Array<Vector<Element, kChunk>, kReads>;
  using FragmentB = FragmentA;
  using Accumulator = Native<Sum, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    FragmentA fragment;
#pragma unroll
    for (int i = 0; i < kReads; ++i) {
      const int half = kHalvesSplitK ? lane / 16 : i;
      fragment[i] = Vector<Element, kChunk>::load(tile.at(row + lane % 16, k + half * kChunk));
    }
    return fragment;
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return read_a(tile, row, k, lane);
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
    using Pieces = Array<Piece, kInstructions>;
    const auto from_a = bit_cast<Pieces>(a), from_b = bit_cast<Pieces>(b);
#pragma unroll
    for (int i = 0; i < kInstructions; ++i) total = instruction(from_b[i], from_a[i], total);
  }

  static CKJIT_INLINE int row(int lane, int) { return lane % 16; }
  static CKJIT_INLINE int column(int lane, int i) {
    return kHalvesSplitK ? lane / 16 * 8 + i : 2 * i + lane / 16;
  }
  static CKJIT_INLINE int row_of_lane(int) { return 0; }

  static CKJIT_INLINE FragmentA as_operand(const Accumulator* totals, int k, int lane) {
    const auto own = array_of<kValues / 2>([&](int pair) {
      return rounded_pair<Element>(totals[k / kN][2 * pair], totals[k / kN][2 * pair + 1]);
    });
    if constexpr (kHalvesSplitK) {
      return bit_cast<FragmentA>(own);
    } else {
      const auto other = shuffle_state(own, kRowLaneStride);
      return bit_cast<FragmentA>(array_of<kValues>([&](int i) {
        const u32 mine = own[i % 4], theirs = other[i % 4];
        return i / 4 == lane / 16 ? mine : theirs;
      }));
    }
  }

  // On gfx11 the even columns come first.
  static CKJIT_INLINE u32 column_at(u32 k) {
    return kHalvesSplitK ? k : k / 16 * 16 + k % 8 * 2 + k / 8 % 2;
  }

 private:
  using Piece = Choose<sizeof(Element) == 1, Native<int, 2 * kReads>,
                       Native<Choose<kSame<Element, f16>, _Float16, short>, 8 * kReads>>;

  static CKJIT_INLINE Accumulator instruction(Piece first, Piece second, Accumulator total) {
#if defined(__GFX12__)
#define CKJIT_WMMA(sum, type) __builtin_amdgcn_wmma_##sum##_16x16x16_##type##_w32_gfx12
#else
#define CKJIT_WMMA(sum, type) __builtin_amdgcn_wmma_##sum##_16x16x16_##type##_w32
#endif
    if constexpr (kSame<Sum, int>) {
      constexpr bool kSigned = true, kClamps = false;
      return CKJIT_WMMA(i32, iu8)(kSigned, first, kSigned, second, total, kClamps);
#if defined(__GFX12__)
    } else if constexpr (kSame<Element, e4m3fn>) {
      return CKJIT_WMMA(f32, fp8_fp8)(first, second, total);
    } else if constexpr (kSame<Element, e5m2>) {
      return CKJIT_WMMA(f32, bf8_bf8)(first, second, total);
#endif
    } else if constexpr (kSame<Element, f16>) {
      return CKJIT_WMMA(f32, f16)(first, second, total);
    } else {
      return CKJIT_WMMA(f32, bf16)(first, second, total);
    }
#undef CKJIT_WMMA
  }
};

}  // namespace ckjit
