// Copies from global to shared memory that pass through no register: NVIDIA's cp.async, and
// gfx950's loads straight to LDS. Other chips have only the declarations.
#pragma once

#include "arch/platform.h"

namespace ckjit {

// Global memory from `base` on, or zeros if it does not exist. On AMD it is the same in every lane.
class CopySource {
 public:
  CKJIT_INLINE CopySource(const char* base, bool exists);

  // Each lane brings the 16 bytes at its `offset`, or zeros if it is not `inside`. They land side
  // by side from `target` on, which is the same in every lane. With kOnce, NVIDIA's L2 drops them
  // first.
  template <bool kOnce = false> CKJIT_INLINE void copy(char* target, u32 offset, bool inside) const;

 private:
#if defined(__gfx950__)
  // A buffer reads as zero past its size.
  static constexpr u32 kBufferBytes = 0xfffffff0, kRawDwords = 0x20000;
  Bits128 descriptor_;
#else
  const char* base_;
  bool exists_;
#endif
};

// Another lane's address. Only NVIDIA's copies have a use for it.
template <class Element> CKJIT_INLINE Element* address_in_lane(Element* own, int lane);

// Ends a group of copies.
CKJIT_INLINE void commit_copies();

// Waits for all this wave's groups, each of kCopies, but the last kGroups.
template <int kGroups, int kCopies> CKJIT_INLINE void await_copies();

#if defined(CKJIT_NVIDIA)

CKJIT_INLINE CopySource::CopySource(const char* base, bool exists) : base_(base), exists_(exists) {}

template <bool kOnce>
CKJIT_INLINE void CopySource::copy(char* target, u32 offset, bool inside) const {
  u64 policy = 0;
  if constexpr (kOnce) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define CKJIT_COPY(kind, operands)                                                        \
  asm volatile(                                                                           \
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"                                   \
      " cp.async.cg.shared.global" kind ".L2::128B [%0], [%1], 16, absent" operands "; }" \
      :                                                                                   \
      : "r"(shared_address(target) + threadIdx.x % kWaveSize * 16), "l"(base_ + offset),  \
        "r"(u32(exists_ && inside)), "l"(policy)                                          \
      : "memory")
  if constexpr (kOnce) CKJIT_COPY(".L2::cache_hint", ", %3");
  else CKJIT_COPY("", "");
#undef CKJIT_COPY
}

template <class Element> CKJIT_INLINE Element* address_in_lane(Element* own, int lane) {
  return reinterpret_cast<Element*>(__shfl_sync(~0u, u64(own), lane));
}

CKJIT_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kGroups, int kCopies> CKJIT_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroups) : "memory");
}

#elif defined(__gfx950__)

CKJIT_INLINE CopySource::CopySource(const char* base, bool exists) {
  const auto uniform = [](u32 word) -> u32 { return __builtin_amdgcn_readfirstlane(word); };
  descriptor_ = {uniform(u64(base)), uniform(u64(base) >> 32) & 0xffff,
                 uniform(exists ? kBufferBytes : 0), kRawDwords};
}

// Given the builtin, the compiler waits for every copy before each read of LDS. It pads no hazard
// of inline assembly, so the s_nop is for the longest: a descriptor from a vector instruction.
template <bool kOnce>
CKJIT_INLINE void CopySource::copy(char* target, u32 offset, bool inside) const {
  const u32 address = u64((__attribute__((address_space(3))) char*)target);
  asm volatile("s_nop 4\n buffer_load_dwordx4 %0, %1, 0 offen lds"
               :
               : "v"(inside ? offset : kBufferBytes), "s"(descriptor_),
                 "{m0}"(__builtin_amdgcn_readfirstlane(address))
               : "memory");
}

CKJIT_INLINE void commit_copies() {}

template <int kGroups, int kCopies> CKJIT_INLINE void await_copies() {
  constexpr int kHighestCount = 63;
  asm volatile("s_waitcnt vmcnt(%0)" ::"n"(kMin<kGroups * kCopies, kHighestCount>) : "memory");
}

#endif

}  // namespace ckjit
