// Picks the platform. Each header defines the same names:
//
//   CKJIT_BLOCK_OF(threads, waves)         launch bounds; on AMD, with registers for `waves` a SIMD
//   kWaveSize, kSharedBanks, kChiplets     facts about the chip
//   Bits64, Bits128                        what one wide load moves
//   bit_cast, half_to_float, float_to_half, float_to_bfloat
//   load_once(pointer)                     a global load of data that is not read again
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
