// A hint that a line of global memory is loaded soon. Only NVIDIA takes it, into L2, which is right
// even while an earlier kernel still writes there.
#pragma once

#include "arch/platform.h"

namespace ckjit {

inline constexpr int kPrefetchedBytes = 128;

CKJIT_INLINE void prefetch_line(const void* address) {
#if defined(CKJIT_NVIDIA)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace ckjit
