// NVIDIA GPUs from sm_80. The names are listed in platform.h.
#pragma once

#define CKJIT_BLOCK_OF(threads, waves) __launch_bounds__(threads)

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

template <class Word> CKJIT_INLINE Word load_once(const Word* pointer) { return __ldg(pointer); }

CKJIT_INLINE Bits128 load_once(const Bits128* pointer) {
  Bits128 bits;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(pointer));
  return bits;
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
