// Picks the platform. Each header defines the same names:
//
//   CKJIT_BLOCK_OF(threads, waves)         launch bounds; on AMD, with registers for `waves` a SIMD
//   CKJIT_BLOCK_OF_LOADS(threads)          the same, with registers for many loads in flight
//   CKJIT_BLOCKS_OF(threads, blocks)       the same; on NVIDIA, so many share a multiprocessor
//   kWaveSize, kSharedBanks, kChiplets     facts about the chip
//   Bits64, Bits128                        what one wide load moves
//   bit_cast, half_to_float, float_to_half, float_to_bfloat
//   load_once, store_once                  for global data that the caches need not keep
//   load_from_run                          the same, where the rest of the line is loaded next
//   load_with_line                         the same, for an element whose line other lanes load
//   reciprocal, inverse_root, power_of_two of a float, to within an ulp or two
//   max_or_nan, multiply_high, atomic_add  the last on global memory
//   funnel_shift(low, high, bits)          32 bits of the pair, from a bit below 32 on
//   await_earlier_kernels()                for a launch that may start before those before it end
//   admit_next_kernel()                    lets such a launch start
//   shuffle_xor(value, mask)               the 32-bit value of lane (this ^ mask)
//   wave_index()                           this wave's place in a one-dimensional block
//   sync_wave(), sync_shared()             barriers that order shared memory only
//   block_storage<bytes>()                 the block's shared memory, 16-byte aligned
#pragma once

#include "common/types.h"

#if defined(CKJIT_CPU)
#include "arch/cpu.h"
#elif defined(__HIP__)
#define CKJIT_AMD
#include "arch/amd.h"
#else
#define CKJIT_NVIDIA
#include "arch/nvidia.h"
#endif

// For loops inside those that the cpu vectorises. GCC has its own spelling.
#if !defined(CKJIT_UNROLL)
#define CKJIT_UNROLL _Pragma("unroll")
#endif
