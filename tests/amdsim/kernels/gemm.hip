// C = A B^T through LDS, on every matrix instruction of the architecture. K is a multiple of 8.

enum Bug { kNone, kNoBarrierBeforeReads, kNoBarrierBeforeWrites, kNoTailGuard, kWrongAccumulator };

#if defined(__GFX9__)
constexpr int kResultRun = 4;
#elif defined(__GFX12__)
constexpr int kResultRun = 8;
#else
constexpr int kResultRun = 1;
#endif

template <class Mma, Bug kBug>
DEVICE void gemm(const typename Mma::T* a, const typename Mma::T* b, float* c,
                 int m, int n, int k) {
  using T = typename Mma::T;
  constexpr int kSize = Mma::kSize, kTile = 2 * kSize, kDepth = 32, kGroups = WAVE / kSize;
  constexpr int kVector = 16 / sizeof(T), kInputs = Mma::kInputs, kResults = kSize / kGroups;
  using Piece = Vec<T, kVector>;
  SHARED __attribute__((aligned(16))) T tiles[2][kTile][kDepth];
  const int wave = THREAD / WAVE, group = THREAD % WAVE / kSize, line = THREAD % kSize;
  const int first[2] = {BLOCK * kTile, BLOCK_Y * kTile};
  Vec<float, kResults> sums = 0;
  for (int k0 = 0; k0 < k; k0 += kDepth) {
    for (int side = 0; side < 2; ++side) {
      for (int at = THREAD * kVector; at < kTile * kDepth; at += 4 * WAVE * kVector) {
        const int row = first[side] + at / kDepth, column = k0 + at % kDepth;
        Piece piece = 0;
        if ((row < (side ? n : m) || kBug == kNoTailGuard) && column < k)
          piece = *(const Piece*)((side ? b : a) + (i64)row * k + column);
        *(Piece*)&tiles[side][at / kDepth][at % kDepth] = piece;
      }
    }
    if (kBug != kNoBarrierBeforeReads) barrier();
    __builtin_amdgcn_s_setprio(1);
    for (int step = 0; step < kDepth; step += Mma::kDepth) {
      const int column = step + group * kInputs % Mma::kDepth;
      Vec<T, kInputs> x, y;
      for (int i = 0; i < kInputs; ++i) {
        x[i] = tiles[0][wave / 2 * kSize + line][column + i];
        y[i] = tiles[1][wave % 2 * kSize + line][column + i];
      }
      sums = Mma::run(x, y, sums);
    }
    __builtin_amdgcn_s_setprio(0);
    if (kBug != kNoBarrierBeforeWrites) barrier();
  }
  constexpr int kRun = kBug == kWrongAccumulator ? 2 : kResultRun;
  for (int i = 0; i < kResults; ++i) {
    const int row = first[0] + wave / 2 * kSize + (i / kRun * kGroups + group) * kRun + i % kRun;
    const int column = first[1] + wave % 2 * kSize + line;
    if (row < m && column < n) c[(i64)row * n + column] = sums[i];
  }
}

#define GEMM(name, Mma, bug)                                                                   \
  KERNEL BOUNDS(4 * WAVE) name(const Mma::T* a, const Mma::T* b, float* c, int m, int n, int k) { \
    gemm<Mma, bug>(a, b, c, m, n, k);                                                          \
  }

#define MMA(type, Storage, size, depth, inputs, call)                              \
  struct Mma_##type##_##size##x##depth {                                           \
    using T = Storage;                                                             \
    static constexpr int kSize = size, kDepth = depth, kInputs = inputs;           \
    template <class X, class C> static DEVICE C run(X x, X y, C c) {               \
      return __builtin_amdgcn_##call;                                              \
    }                                                                              \
  };                                                                               \
  GEMM(gemm_##type##_##size##x##depth, Mma_##type##_##size##x##depth, kNone)

#if defined(__GFX9__)
MMA(f16, f16, 32, 8, 4, mfma_f32_32x32x8f16(x, y, c, 0, 0, 0))
MMA(f16, f16, 16, 16, 4, mfma_f32_16x16x16f16(x, y, c, 0, 0, 0))
MMA(bf16, i16, 32, 8, 4, mfma_f32_32x32x8bf16_1k(x, y, c, 0, 0, 0))
MMA(bf16, i16, 16, 16, 4, mfma_f32_16x16x16bf16_1k(x, y, c, 0, 0, 0))
MMA(f32, f32, 32, 2, 1, mfma_f32_32x32x2f32(x[0], y[0], c, 0, 0, 0))
MMA(f32, f32, 16, 4, 1, mfma_f32_16x16x4f32(x[0], y[0], c, 0, 0, 0))
#elif defined(__GFX11__)
MMA(f16, f16, 16, 16, 16, wmma_f32_16x16x16_f16_w32(x, y, c))
MMA(bf16, i16, 16, 16, 16, wmma_f32_16x16x16_bf16_w32(x, y, c))
#else
MMA(f16, f16, 16, 16, 8, wmma_f32_16x16x16_f16_w32_gfx12(x, y, c))
MMA(bf16, i16, 16, 16, 8, wmma_f32_16x16x16_bf16_w32_gfx12(x, y, c))
#endif

#if defined(__gfx950__)
using Bfloats = Vec<__bf16, 8>;
MMA(f16, f16, 32, 16, 8, mfma_f32_32x32x16_f16(x, y, c, 0, 0, 0))
MMA(f16, f16, 16, 32, 8, mfma_f32_16x16x32_f16(x, y, c, 0, 0, 0))
MMA(bf16, i16, 32, 16, 8, mfma_f32_32x32x16_bf16(as<Bfloats>(x), as<Bfloats>(y), c, 0, 0, 0))
MMA(bf16, i16, 16, 32, 8, mfma_f32_16x16x32_bf16(as<Bfloats>(x), as<Bfloats>(y), c, 0, 0, 0))
#endif

GEMM(no_barrier_before_reads, Mma_f16_16x16, kNoBarrierBeforeReads)
GEMM(no_barrier_before_writes, Mma_f16_16x16, kNoBarrierBeforeWrites)
GEMM(no_tail_guard, Mma_f16_16x16, kNoTailGuard)

#if defined(__GFX9__)
GEMM(wrong_accumulator, Mma_f16_32x8, kWrongAccumulator)
#else
GEMM(wrong_accumulator, Mma_f16_16x16, kWrongAccumulator)
#endif

#if defined(__GFX11__)
KERNEL unreplicated(const Vec<f16, 16>* in, Vec<float, 8>* out) {
  out[THREAD] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(in[THREAD], in[THREAD], out[THREAD]);
}
#endif

// One instruction on whole registers, for the types that the GEMM above leaves out.
#define SINGLE(name, In, Out, call)                                      \
  KERNEL name(const In* a, const In* b, Out* d) {                        \
    const In x = a[THREAD], y = b[THREAD];                               \
    const Out c = d[THREAD];                                             \
    d[THREAD] = __builtin_amdgcn_##call;                                 \
  }

using Doubles4 = Vec<f64, 4>;
using Floats4 = Vec<f32, 4>;
using Floats8 = Vec<f32, 8>;
using Ints2 = Vec<i32, 2>;
using Ints4 = Vec<i32, 4>;
using Ints8 = Vec<i32, 8>;
#if defined(__gfx942__)
SINGLE(v_mfma_f64_16x16x4_f64, f64, Doubles4, mfma_f64_16x16x4f64(x, y, c, 0, 0, 0))
SINGLE(v_mfma_i32_16x16x32_i8, i64, Ints4, mfma_i32_16x16x32_i8(x, y, c, 0, 0, 0))
SINGLE(v_mfma_f32_16x16x32_fp8_fp8, i64, Floats4, mfma_f32_16x16x32_fp8_fp8(x, y, c, 0, 0, 0))
#elif defined(__GFX12__)
SINGLE(v_wmma_i32_16x16x16_iu8, Ints2, Ints8, wmma_i32_16x16x16_iu8_w32_gfx12(1, x, 1, y, c, 0))
SINGLE(v_wmma_f32_16x16x16_fp8_fp8, Ints2, Floats8, wmma_f32_16x16x16_fp8_fp8_w32_gfx12(x, y, c))
#endif
