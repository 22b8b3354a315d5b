// The cpu's vector units, for blocks of one thread. A code object has its loops once for each
// width, and picks as it runs, so it serves any processor of its architecture.
#pragma once

namespace ckjit::cpu {

template <int kVectorBytes> struct Width {
  static constexpr int kBytes = kVectorBytes;
};

template <class Loops> __attribute__((flatten)) void with_16_bytes(Loops loops) {
  loops(Width<16>{});
}

#if defined(__x86_64__)

template <class Loops>
__attribute__((flatten, target("avx2,fma"))) void with_32_bytes(Loops loops) {
  loops(Width<32>{});
}

template <class Loops>
__attribute__((flatten, target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq"))) void with_64_bytes(
    Loops loops) {
  loops(Width<64>{});
}

inline int widest_vector() {
#define CKJIT_HAS(feature) __builtin_cpu_supports(feature)
  const bool has_32 = CKJIT_HAS("avx2") && CKJIT_HAS("fma");
  const bool has_64 = has_32 && CKJIT_HAS("avx512f") && CKJIT_HAS("avx512vl") &&
                      CKJIT_HAS("avx512bw") && CKJIT_HAS("avx512dq");
#undef CKJIT_HAS
  return min(has_64 ? 64 : has_32 ? 32 : 16, block->launch.most_vector_bytes);
}

#endif

// Calls loops(Width), with all that it calls compiled for that width.
template <class Loops> void vectorised(Loops loops) {
#if defined(CKJIT_ONLY_AVX2)  // For the tests, which then compile in half the time.
  with_32_bytes(loops);
#elif defined(__x86_64__)
  if (widest_vector() == 64) with_64_bytes(loops);
  else if (widest_vector() == 32) with_32_bytes(loops);
  else with_16_bytes(loops);
#else
  with_16_bytes(loops);
#endif
}

}  // namespace ckjit::cpu
