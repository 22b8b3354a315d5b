// NVIDIA GPUs from sm_80. The names are listed in platform.h.
#pragma once

#define CKJIT_BLOCK_OF(threads, waves) __launch_bounds__(threads)
#define CKJIT_BLOCKS_OF(threads, blocks) __launch_bounds__(threads, blocks)
// Told only the threads, ptxas saves registers by using each load before it issues the next.
#define CKJIT_BLOCK_OF_LOADS(threads) \
  __launch_bounds__(threads, (threads) > 512 ? 1 : (threads) > 128 ? 2 : 4)

namespace ckjit {

inline constexpr int kWaveSize = 32;
inline constexpr int kSharedBanks = 32;
inline constexpr int kChiplets = 1;

using Bits64 = uint2;
using Bits128 = uint4;

template <class To, class From> CKJIT_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

CKJIT_INLINE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

CKJIT_INLINE u16 float_to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

CKJIT_INLINE u16 float_to_bfloat(float value) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

template <class Word> CKJIT_INLINE Word load_once(const Word* pointer) { return __ldcs(pointer); }

template <class Word> CKJIT_INLINE void store_once(Word* pointer, Word word) {
  __stcs(pointer, word);
}

CKJIT_INLINE Bits128 load_from_run(const Bits128* pointer) {
  Bits128 bits;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(pointer)
               : "memory");
  return bits;
}

template <class Word> CKJIT_INLINE Word load_with_line(const Word* pointer) {
#define CKJIT_LOAD_WITH_LINE(type, kind) \
  asm volatile("ld.global.cs.L2::128B." type " %0, [%1];" : "=" kind(bits) : "l"(pointer))
  Choose<sizeof(Word) <= 2, u16, Choose<sizeof(Word) == 4, u32, u64>> bits;
  if constexpr (sizeof(Word) == 1) CKJIT_LOAD_WITH_LINE("u8", "h");
  else if constexpr (sizeof(Word) == 2) CKJIT_LOAD_WITH_LINE("u16", "h");
  else if constexpr (sizeof(Word) == 4) CKJIT_LOAD_WITH_LINE("u32", "r");
  else CKJIT_LOAD_WITH_LINE("u64", "l");
#undef CKJIT_LOAD_WITH_LINE
  if constexpr (sizeof(Word) == 1) return bits;
  else return bit_cast<Word>(bits);
}

CKJIT_INLINE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

CKJIT_INLINE float inverse_root(float value) { return rsqrtf(value); }

CKJIT_INLINE float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

CKJIT_INLINE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

CKJIT_INLINE u32 funnel_shift(u32 low, u32 high, u32 bits) {
  return (u64(high) << 32 | low) >> bits;
}
CKJIT_INLINE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }

template <class Number> CKJIT_INLINE void atomic_add(Number* total, Number step) {
  atomicAdd(total, step);
}

CKJIT_INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel's blocks go wherever there is room, however unevenly. That slows a kernel with
// only a few blocks to a multiprocessor, and the next may well be like this one. `always` says not.
CKJIT_INLINE void admit_next_kernel(bool always = false) {
#if __CUDA_ARCH__ >= 900
  u32 multiprocessors;
  asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
  const u32 blocks = gridDim.x * gridDim.y;
  if (always || blocks <= multiprocessors || blocks > 16 * multiprocessors) {
    asm volatile("griddepcontrol.launch_dependents;");
  }
#endif
}

template <class Value> CKJIT_INLINE Value shuffle_xor(Value value, int mask) {
  return bit_cast<Value>(__shfl_xor_sync(~0u, bit_cast<int>(value), mask));
}

// The shuffle tells the compiler that the value is the same in every lane.
CKJIT_INLINE int wave_index() { return __shfl_sync(~0u, threadIdx.x / kWaveSize, 0); }

CKJIT_INLINE void sync_wave() { __syncwarp(); }
CKJIT_INLINE void sync_shared() { __syncthreads(); }

// Static shared memory ends at 48 KiB, so the launch asks for these bytes.
template <int kBytes> CKJIT_INLINE char* block_storage() {
  extern __shared__ Bits128 ckjit_block_storage[];
  return reinterpret_cast<char*>(ckjit_block_storage);
}

CKJIT_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

}  // namespace ckjit
