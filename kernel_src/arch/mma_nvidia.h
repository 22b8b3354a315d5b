// The multiply-accumulate of mma.h as two mma.sync of 16 x 8 by 32 bytes of k.
#pragma once

namespace ckjit {

// 16 x 8 by 8 of k in fp64, from sm_90. The operands are laid out as ldmatrix lays out words.
CKJIT_INLINE void multiply_doubles(double* total, Array<double, 4> a, Array<double, 2> b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      " {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(total[0]), "+d"(total[1]), "+d"(total[2]), "+d"(total[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

// A 16 x 16 result, as every instruction here lays it out.
struct AccumulatorLayout {
  static constexpr int kValues = 8, kRun = 2, kRowsOfLane = 2, kRowLanes = 4, kRowLaneStride = 1;

  static CKJIT_INLINE int row(int lane, int i) { return lane / 4 + i / 2 % 2 * 8; }
  static CKJIT_INLINE int column(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }
  static CKJIT_INLINE int row_of_lane(int i) { return i / 2 % 2; }
};

// fp32 has no instruction of its own, and takes that of fp64, which holds every product exactly.
template <class Element, int kM, int kN, int kK> struct MatrixMma : AccumulatorLayout {
  static_assert(kM == 16 && kN == 16 && kK * sizeof(Element) == 32 && sizeof(Element) <= 4);
  static constexpr int kChunk = kVectorWidth<Element>;

  static constexpr int kInstructions = 2, kReads = 1, kTransposedUnit = 16;
  static constexpr bool kTransposesReads = sizeof(Element) == 2;
  using Operand = Element;
  using Sum = SumOf<Element>;
  using FragmentA = Array<u32, 4>;
  using FragmentB = Array<u32, 4>;
  using Accumulator = Array<Choose<kSame<Element, float>, double, Sum>, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    return load_matrices(tile, row + lane / 8 % 2 * 8, k, lane / 16 * kChunk, lane % 8);
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return load_matrices(tile, row + lane / 16 * 8, k, lane / 8 % 2 * kChunk, lane % 8);
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
#define CKJIT_MMA(shape, types, sum)                                              \
  asm("mma.sync.aligned." shape ".row.col." types                                 \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
      : sum(total[4 * half]), sum(total[4 * half + 1]), sum(total[4 * half + 2]), \
        sum(total[4 * half + 3])                                                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (kSame<Element, f16>) CKJIT_MMA("m16n8k16", "f32.f16.f16.f32", "+f");
      else if constexpr (kSame<Element, bf16>) CKJIT_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
      else if constexpr (kSame<Element, e4m3fn>) CKJIT_MMA("m16n8k32", "f32.e4m3.e4m3.f32", "+f");
      else if constexpr (kSame<Element, e5m2>) CKJIT_MMA("m16n8k32", "f32.e5m2.e5m2.f32", "+f");
      else if constexpr (kSame<Sum, int>) CKJIT_MMA("m16n8k32", "s32.s8.s8.s32", "+r");
      else multiply_doubles(&total[4 * half], doubles<4>(a, 0), doubles<2>(b, 2 * half));
    }
#undef CKJIT_MMA
  }

  static CKJIT_INLINE u32 line_of(u32 k) { return k; }

  static CKJIT_INLINE u32 column_at(u32 k) { return k; }
  static CKJIT_INLINE FragmentA as_operand(const Accumulator* totals, int k, int) {
    return bit_cast<FragmentA>(
        array_of<kValues>([&](int i) { return Element(totals[k / kN][i]); }));
  }

 private:
  template <int kCount> static CKJIT_INLINE auto doubles(const Array<u32, 4>& words, int first) {
    return array_of<kCount>([&](int i) { return double(bit_cast<float>(words[first + i])); });
  }

  // Four 8x8 matrices. Each lane names one line of the one that starts at (row, k + lane_k).
  template <class Tile> static CKJIT_INLINE Array<u32, 4> load_matrices(const Tile& tile, int row,
                                                                        int k, int lane_k,
                                                                        int line) {
    Array<u32, 4> words;
#define CKJIT_LDMATRIX(order, address)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])            \
               : "r"(shared_address(address))                                              \
               : "memory")
    if constexpr (Tile::kIsTransposed)
      CKJIT_LDMATRIX(".trans", tile.deeper(k).at(row, lane_k + line));
    else CKJIT_LDMATRIX("", tile.at(row + line, k + lane_k));
#undef CKJIT_LDMATRIX
    return words;
  }
};

// As mma.sync of 8x8x4. A lane reads two consecutive k, and
// gives them to successive instructions: A and B agree on that order, so the sum is the same. Two
// steps take alternate chunks of 16 k, which keeps neighbouring rows in different banks.
template <> struct MatrixMma<double, 16, 16, 8> : AccumulatorLayout {
  static constexpr int kInstructions = 8, kReads = 2;
  static constexpr bool kTransposesReads = false;
  using Operand = double;
  using Sum = double;
  using FragmentA = Array<Array<double, 2>, 2>;
  using FragmentB = FragmentA;
  using Accumulator = Array<double, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    return array_of<2>([&](int half) {
      return tile.template read<2>(row + half * 8 + lane / 4,
                                   k / 16 * 16 + lane % 4 * 4 + k / 8 % 2 * 2);
    });
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return read_a(tile, row, k, lane);
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
#if __CUDA_ARCH__ == 900
    // The small instruction reaches only half the rate here.
#pragma unroll
    for (int i = 0; i < kValues; i += 4) {
      multiply_doubles(&total[i], {{ a[0][0], a[1][0], a[0][1], a[1][1] }}, b[i / 4]);
    }
#else
#pragma unroll
    for (int k = 0; k < 2; ++k) {
#pragma unroll
      for (int i = 0; i < kValues; i += 2) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(total[i]), "+d"(total[i + 1])
            : "d"(a[i / 2 % 2][k]), "d"(b[i / 4][k]));
      }
    }
#endif
  }
};

}  // namespace ckjit
