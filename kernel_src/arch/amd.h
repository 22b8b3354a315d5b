// AMD GPUs. The names are listed in platform.h.
#pragma once

#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
#define CKJIT_CDNA3_OR_4
#endif

#define CKJIT_BLOCK_OF(threads, waves) __launch_bounds__(threads, waves)
#define CKJIT_BLOCKS_OF(threads, blocks) __launch_bounds__(threads)
#define CKJIT_BLOCK_OF_LOADS(threads) __launch_bounds__(threads)

namespace ckjit {

#if defined(__GFX8__) || defined(__GFX9__)
inline constexpr int kWaveSize = 64;
#else
inline constexpr int kWaveSize = 32;
#endif

#if defined(__gfx950__)
inline constexpr int kSharedBanks = 64;
#else
inline constexpr int kSharedBanks = 32;
#endif

#if defined(CKJIT_CDNA3_OR_4)
inline constexpr int kChiplets = 8;
#else
inline constexpr int kChiplets = 1;
#endif

template <class Element, int kCount> using Native =
    Element __attribute__((ext_vector_type(kCount)));
using Bits64 = Native<u32, 2>;
using Bits128 = Native<u32, 4>;

template <class To, class From> CKJIT_INLINE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

CKJIT_INLINE float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
CKJIT_INLINE u16 float_to_half(float value) { return bit_cast<u16>(static_cast<_Float16>(value)); }

template <class Word> CKJIT_INLINE Word load_once(const Word* pointer) {
  return __builtin_nontemporal_load(pointer);
}

template <class Word> CKJIT_INLINE void store_once(Word* pointer, Word word) {
  __builtin_nontemporal_store(word, pointer);
}

CKJIT_INLINE Bits128 load_from_run(const Bits128* pointer) { return load_once(pointer); }
template <class Word> CKJIT_INLINE Word load_with_line(const Word* pointer) { return *pointer; }

CKJIT_INLINE float reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }
CKJIT_INLINE float inverse_root(float value) { return __builtin_amdgcn_rsqf(value); }
CKJIT_INLINE float power_of_two(float exponent) { return __builtin_amdgcn_exp2f(exponent); }
CKJIT_INLINE float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
CKJIT_INLINE u64 multiply_high(u64 a, u64 b) { return static_cast<unsigned __int128>(a) * b >> 64; }

// Written as a 64-bit shift, it makes LLVM 22 keep the array that the words come from in scratch.
CKJIT_INLINE u32 funnel_shift(u32 low, u32 high, u32 bits) {
  return __builtin_amdgcn_alignbit(high, low, bits);
}

template <class Number> CKJIT_INLINE void atomic_add(Number* total, Number step) {
  __hip_atomic_fetch_add(total, step, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

// Kernels start in turn. This only keeps the loads above it from sinking to their uses.
CKJIT_INLINE void await_earlier_kernels() { asm volatile("" ::: "memory"); }
CKJIT_INLINE void admit_next_kernel(bool = false) {}

template <class Value> CKJIT_INLINE Value shuffle_xor(Value value, int mask) {
  const int lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
  return bit_cast<Value>(__builtin_amdgcn_ds_bpermute((lane ^ mask) * 4, bit_cast<int>(value)));
}

// Kept in a scalar register, so that what derives from it costs no vector instructions.
CKJIT_INLINE int wave_index() { return __builtin_amdgcn_readfirstlane(threadIdx.x / kWaveSize); }

CKJIT_INLINE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// On RDNA, __syncthreads also waits for global loads, which would undo every prefetch.
CKJIT_INLINE void sync_shared() {
#if defined(__GFX12__)
  asm volatile("s_wait_dscnt 0\n s_barrier_signal -1\n s_barrier_wait -1" ::: "memory");
#elif defined(__GFX11__)
  asm volatile("s_waitcnt lgkmcnt(0)\n s_barrier" ::: "memory");
#else
#if defined(__GFX9__)
  // LLVM 22 drops the barrier's own wait for LDS at the head of a loop that is entered with none
  // due.
  constexpr int kLdsCountOfZero = 0xc07f;
  __builtin_amdgcn_s_waitcnt(kLdsCountOfZero);
#endif
  __syncthreads();
#endif
}

template <int kBytes> CKJIT_INLINE char* block_storage() {
  __shared__ Bits128 storage[kBytes / 16];
  return reinterpret_cast<char*>(storage);
}

}  // namespace ckjit

#include "arch/bfloat_rounding.h"
