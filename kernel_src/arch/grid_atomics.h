// Words in global memory through which a GPU's blocks tell each other things. Only the fences order
// anything else.
#pragma once

#include "arch/platform.h"

namespace ckjit::grid {

#if defined(CKJIT_AMD)

CKJIT_INLINE u64 load(const u64* word) {
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
CKJIT_INLINE void store(u64* word, u64 value) {
  __hip_atomic_store(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
CKJIT_INLINE u64 increment(u64* word) {
  return __hip_atomic_fetch_add(word, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
CKJIT_INLINE bool replace(u64* word, u64 expected, u64 value) {
  return __hip_atomic_compare_exchange_strong(word, &expected, value, __ATOMIC_RELAXED,
                                              __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
CKJIT_INLINE void release() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
CKJIT_INLINE void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }

#else

CKJIT_INLINE u64 load(const u64* word) { return *static_cast<const volatile u64*>(word); }
CKJIT_INLINE void store(u64* word, u64 value) { *static_cast<volatile u64*>(word) = value; }
CKJIT_INLINE u64 increment(u64* word) { return atomicAdd(word, u64(1)); }
CKJIT_INLINE bool replace(u64* word, u64 expected, u64 value) {
  return atomicCAS(word, expected, value) == expected;
}
CKJIT_INLINE void release() { __threadfence(); }
CKJIT_INLINE void acquire() { __threadfence(); }

#endif

}  // namespace ckjit::grid
