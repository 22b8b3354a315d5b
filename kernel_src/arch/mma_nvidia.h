// The multiply-accumulate of mma.h as two mma.sync of 16x8x16.
#pragma once

namespace ckjit {

template <class Element, int kM, int kN, int kK> struct MatrixMma {
  static_assert(kM == 16 && kN == 16 && kK == 16 && sizeof(Element) == 2);

  static constexpr int kValues = 8, kRun = 2, kInstructions = 2, kReads = 1;
  using Operand = Element;
  using FragmentA = Array<u32, 4>;
  using FragmentB = Array<u32, 4>;
  using Accumulator = Array<float, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    return load_matrices(tile.at(row + lane % 16, k + lane / 16 * 8));
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return load_matrices(tile.at(row + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8));
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
#define CKJIT_MMA(type)                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                         \
      ".f32 "                                                                        \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
      : "+f"(total[4 * half]), "+f"(total[4 * half + 1]), "+f"(total[4 * half + 2]), \
        "+f"(total[4 * half + 3])                                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (kSame<Element, f16>) CKJIT_MMA("f16");
      else CKJIT_MMA("bf16");
    }
#undef CKJIT_MMA
  }

  static CKJIT_INLINE int row(int lane, int i) { return lane / 4 + i / 2 % 2 * 8; }
  static CKJIT_INLINE int column(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

 private:
  // Four 8x8 matrices; each lane names one row of one.
  static CKJIT_INLINE Array<u32, 4> load_matrices(const void* row) {
    Array<u32, 4> words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
    return words;
  }
};

}  // namespace ckjit
