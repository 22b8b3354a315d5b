// The host's processor, with enough of HIP's language to run a kernel. Names as in platform.h.
#pragma once

#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define CKJIT_BLOCK_OF(threads, waves)
#define CKJIT_BLOCKS_OF(threads, blocks)
#define CKJIT_BLOCK_OF_LOADS(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A system thread runs one block at a time.
#define __shared__ thread_local

#include "arch/cpu_fibers.h"

#define threadIdx (ckjit::cpu::block->running->thread)
#define blockIdx (ckjit::cpu::block->index)
#define blockDim (ckjit::cpu::block->launch.block)
#define gridDim (ckjit::cpu::block->launch.grid)

inline constexpr int warpSize = ckjit::cpu::kLanes;

inline void __syncthreads() { ckjit::cpu::block->sync_block(); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
// As on a GPU, a number beats a NaN.
template <class A, class B> inline auto min(A a, B b) { return b < a || a != a ? +b : +a; }
template <class A, class B> inline auto max(A a, B b) { return a < b || a != a ? +b : +a; }

template <class Value, class Step> inline Value atomicAdd(Value* address, Step step) {
  Value seen, sum;
  __atomic_load(address, &seen, __ATOMIC_RELAXED);
  do {
    sum = seen + step;
  } while (
      !__atomic_compare_exchange(address, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

namespace ckjit {

inline constexpr int kWaveSize = cpu::kLanes;
inline constexpr int kSharedBanks = 32;
inline constexpr int kChiplets = 1;

typedef u32 Bits64 __attribute__((vector_size(8)));
typedef u32 Bits128 __attribute__((vector_size(16)));

template <class To, class From> CKJIT_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

CKJIT_INLINE float half_to_float(u16 bits) {
  const u32 sign = (bits & 0x8000u) << 16;
  const u32 magnitude = bits & 0x7fffu;
  if (magnitude >= 0x7c00) return bit_cast<float>(sign | 0x7f800000 | magnitude << 13);
  if (magnitude < 0x400) return bit_cast<float>(sign | bit_cast<u32>(magnitude * 0x1p-24f));
  return bit_cast<float>(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

CKJIT_INLINE u16 float_to_half(float value) {
  const u32 sign = bit_cast<u32>(value) >> 16 & 0x8000;
  const float magnitude = fabsf(value);
  if (value != value) return sign | 0x7e00;
  if (magnitude >= 65520.0f) return sign | 0x7c00;
  // Floats beside 0.5 are spaced as half's subnormals are, so the addition does the rounding.
  if (magnitude < 0x1p-14f) return sign | (bit_cast<u32>(magnitude + 0.5f) - bit_cast<u32>(0.5f));
  const u32 bits = bit_cast<u32>(magnitude) - ((127 - 15) << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

template <class Word> CKJIT_INLINE Word load_once(const Word* pointer) { return *pointer; }
template <class Word> CKJIT_INLINE void store_once(Word* pointer, Word word) { *pointer = word; }

CKJIT_INLINE Bits128 load_from_run(const Bits128* pointer) { return *pointer; }
template <class Word> CKJIT_INLINE Word load_with_line(const Word* pointer) { return *pointer; }

CKJIT_INLINE float reciprocal(float value) { return 1 / value; }
CKJIT_INLINE float inverse_root(float value) { return rsqrtf(value); }
CKJIT_INLINE float power_of_two(float exponent) { return exp2f(exponent); }
CKJIT_INLINE float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
CKJIT_INLINE u32 funnel_shift(u32 low, u32 high, u32 bits) {
  return (u64(high) << 32 | low) >> bits;
}
CKJIT_INLINE u64 multiply_high(u64 a, u64 b) { return static_cast<unsigned __int128>(a) * b >> 64; }

template <class Number> CKJIT_INLINE void atomic_add(Number* total, Number step) {
  atomicAdd(total, step);
}

CKJIT_INLINE void await_earlier_kernels() {}
CKJIT_INLINE void admit_next_kernel(bool = false) {}

template <class Value> CKJIT_INLINE Value shuffle_xor(Value value, int mask) {
  return bit_cast<Value>(cpu::block->exchange(bit_cast<u32>(value), mask));
}

CKJIT_INLINE int wave_index() { return threadIdx.x / kWaveSize; }
CKJIT_INLINE void sync_wave() { cpu::block->sync_wave(); }
CKJIT_INLINE void sync_shared() { __syncthreads(); }

template <int kBytes> CKJIT_INLINE char* block_storage() {
  static thread_local Bits128 storage[kBytes / 16];
  return reinterpret_cast<char*>(storage);
}

}  // namespace ckjit

#include "arch/bfloat_rounding.h"
#include "arch/cpu_launch.h"
