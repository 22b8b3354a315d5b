// The host's processor, with enough of HIP's language to run a kernel. Names as in platform.h.
#pragma once

// GCC vectorises a loop once those inside it are unrolled, and all that it calls is inlined. It
// inlines no clone, its PRE and threading turn choices into branches, and some versions forget the
// command line's flags here. Kernels of many threads stay at O2, which compiles sooner.
#if defined(CKJIT_ONE_THREAD) && !defined(__clang__)
#pragma GCC optimize("O3", "inline", "no-ipa-sra", "no-ipa-cp", "no-tree-pre", "no-thread-jumps")
#pragma GCC optimize("no-strict-aliasing", "no-trapping-math", "fp-contract=fast")
#define CKJIT_UNROLL _Pragma("GCC unroll 32")
#endif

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

// Without branches, so that a loop of these vectorises.
CKJIT_INLINE float half_to_float(u16 bits) {
  // Half's greatest exponent becomes float's, which keeps infinities and NaNs.
  const float raised = bit_cast<float>(u32(u16(bits & 0x7fff)) << 13 | 0x70000000);
  // The second has no leading 1, and is the lesser only for a subnormal.
  const u32 normal = bit_cast<u32>(raised * 0x1p-112f);
  const u32 subnormal = bit_cast<u32>(raised * 0x1p-111f - 0x1p-14f);
  return bit_cast<float>(u32(bits & 0x8000) << 16 | (subnormal < normal ? subnormal : normal));
}

CKJIT_INLINE u16 float_to_half(float value) {
  const u32 sign = bit_cast<u32>(value) >> 16 & 0x8000;
  const float magnitude = fabsf(value);
  // Floats beside 0.5 are spaced as half's subnormals are, so the addition does the rounding.
  const u32 subnormal = bit_cast<u32>(magnitude + 0.5f) - bit_cast<u32>(0.5f);
  const u32 bits = bit_cast<u32>(magnitude) - ((127 - 15) << 23);
  const u32 normal = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
  const u32 finite = magnitude < 0x1p-14f ? subnormal : normal,
            beyond = value != value ? 0x7e00 : 0x7c00;
  return sign | (magnitude < 65520.0f ? finite : beyond);
}

template <class Word> CKJIT_INLINE Word load_once(const Word* pointer) { return *pointer; }
template <class Word> CKJIT_INLINE void store_once(Word* pointer, Word word) { *pointer = word; }

CKJIT_INLINE Bits128 load_from_run(const Bits128* pointer) { return *pointer; }
template <class Word> CKJIT_INLINE Word load_with_line(const Word* pointer) { return *pointer; }

CKJIT_INLINE float reciprocal(float value) { return 1 / value; }
CKJIT_INLINE float inverse_root(float value) { return rsqrtf(value); }

// Plain arithmetic, since a loop that calls exp2f does not vectorise. As on a GPU, no result is
// subnormal. The polynomial is the minimax one for 2^x between -0.5 and 0.5.
CKJIT_INLINE float power_of_two(float exponent) {
  constexpr float kRounder = 0x1.8p23f;  // Floats beside it are integers.
  const float rounded = exponent + kRounder, x = exponent - (rounded - kRounder), square = x * x;
  const float high = 0.0555073358f + 0.00967151299f * x + 0.00132647273f * square;
  const float fraction = 1 + x * (0.693147004f + 0.240222424f * x + square * high);
  const float power = bit_cast<float>(bit_cast<u32>(fraction) + (bit_cast<u32>(rounded) << 23));
  const float flushed = exponent < -126 ? 0 : power, beyond = exponent + INFINITY;
  return exponent < 128 ? flushed : beyond;
}

CKJIT_INLINE float max_or_nan(float a, float b) { return (a > b) | (a != a) ? a : b; }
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
