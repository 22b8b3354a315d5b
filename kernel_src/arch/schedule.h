// Hints to the compilers' schedulers and to AMD's wave arbiter. None changes a result.
#pragma once

#include "arch/platform.h"

namespace ckjit::schedule {

// The masks of sched_group_barrier.
enum Kind { kMatrix = 0x8, kGlobalLoad = 0x20, kSharedRead = 0x100, kSharedWrite = 0x200 };

// Places kCount instructions of one kind next, among those since the last fence.
template <Kind kKind, int kCount> CKJIT_INLINE void next() {
#if defined(CKJIT_AMD)
  if constexpr (kCount > 0) __builtin_amdgcn_sched_group_barrier(kKind, kCount, 0);
#endif
}

// No instruction moves across this point.
CKJIT_INLINE void fence() {
#if defined(CKJIT_AMD)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// The loads so far start by this point, which the whole wave must reach. To save registers,
// NVIDIA's compiler would put each off until its use.
CKJIT_INLINE void issue_loads() {
#if defined(CKJIT_NVIDIA)
  __syncwarp();
#endif
}

// `value` is computed by this point. Plain arithmetic would sink past fences, and keep all its
// operands in registers meanwhile.
template <class Number> CKJIT_INLINE void settle(Number& value) {
#if defined(CKJIT_AMD)
  asm volatile("" : "+v"(value));
#endif
}

#if defined(CKJIT_NVIDIA)
inline constexpr bool kHoistsWholeAddresses = true;
#else
inline constexpr bool kHoistsWholeAddresses = false;
#endif

// Where the compiler hoists whole addresses, what follows from this value stays inside its loop.
CKJIT_INLINE u32 opaque(u32 value) {
#if defined(CKJIT_NVIDIA)
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// The same on AMD, where it also keeps what follows from the value out of the scalar registers.
CKJIT_INLINE u32 opaque_on_amd(u32 value) {
#if defined(CKJIT_AMD)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

// AMD's compiler learns nothing of the value, but may still compute it once, or move it.
CKJIT_INLINE u32 hidden(u32 value) {
#if defined(CKJIT_AMD)
  asm("" : "+v"(value));
#endif
  return value;
}

CKJIT_INLINE const char* opaque(const char* global) {
#if defined(CKJIT_NVIDIA)
  asm volatile("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
#endif
  return global;
}

// A value that the whole wave has. It can then stay in a scalar register, and NVIDIA's compiler
// does not work it out again in every turn of a loop.
CKJIT_INLINE int uniform(int value) {
#if defined(CKJIT_NVIDIA)
  return __shfl_sync(~0u, value, 0);
#elif defined(CKJIT_AMD)
  return __builtin_amdgcn_readfirstlane(value);
#else
  return value;
#endif
}

// Keeps a rare branch a branch. NVIDIA's compiler would issue its instructions, switched off.
CKJIT_INLINE void keep_branch() {
#if defined(CKJIT_NVIDIA) || defined(CKJIT_AMD)
  asm volatile("" ::: "memory");
#endif
}

template <int kPriority> CKJIT_INLINE void wave_priority() {
#if defined(CKJIT_AMD)
  __builtin_amdgcn_s_setprio(kPriority);
#endif
}

// Spreads matrix instructions evenly between memory instructions, which then issue in their shadow.
// Reads go first, since the next step waits for them; each write frees the register of one load.
//
// It ends with a fence, and must: ROCm 6's compiler forgets the order of whatever stands on either
// side of a sched_group_barrier, and will move a later barrier above an earlier LDS write.
template <int kMatrixCount, int kReads, int kWrites, int kLoads> CKJIT_INLINE void interleave() {
  constexpr int kLeft = kReads + kWrites + kLoads;
  if constexpr (kMatrixCount > 0 && kLeft > 0) {
    constexpr int kShare = (kMatrixCount + kLeft - 1) / kLeft;
    constexpr Kind kKind = kReads > 0          ? kSharedRead
                           : kWrites >= kLoads ? kSharedWrite
                                               : kGlobalLoad;
    next<kKind, 1>();
    next<kMatrix, kShare>();
    interleave<kMatrixCount - kShare, kReads - (kKind == kSharedRead),
               kWrites - (kKind == kSharedWrite), kLoads - (kKind == kGlobalLoad)>();
  } else {
    fence();
  }
}

}  // namespace ckjit::schedule
