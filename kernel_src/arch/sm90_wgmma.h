// Hopper's wgmma: a warpgroup of 128 threads multiplies 64 rows by kN, over 32 bytes of k, from
// shared memory.
#pragma once

#include "common/numeric.h"

namespace ckjit::sm90 {

inline constexpr int kWarpgroupThreads = 128;

template <int kCount> CKJIT_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount> CKJIT_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Two warpgroups, 0 and 1, hand each other the turn. Barrier 0 is the whole block's.
CKJIT_INLINE void await_turn(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(2 * kWarpgroupThreads) : "memory");
}

CKJIT_INLINE void give_turn(int warpgroup) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + warpgroup), "n"(2 * kWarpgroupThreads) : "memory");
}

// Describes a matrix stored in lines of 128 bytes under TMA's 128-byte swizzle. `box_bytes` is the
// distance between its pieces of 64 rows, and counts only when the lines run across rows.
CKJIT_INLINE u64 describe_matrix(u32 address, u32 box_bytes) {
  constexpr u64 kEightLines = 1024, kSwizzle128 = 1;
  return (address & 0x3ffff) / 16 | u64(box_bytes / 16) << 16 | kEightLines / 16 << 32 |
         kSwizzle128 << 62;
}

CKJIT_INLINE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CKJIT_INLINE void commit_multiplies() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending> CKJIT_INLINE void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the accumulators above the wait for them.
template <class Sum, int kCount> CKJIT_INLINE void pin(Sum (&totals)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<Sum, int>) asm volatile("" : "+r"(totals[i])::"memory");
    else asm volatile("" : "+f"(totals[i])::"memory");
  }
}

// The instruction names every accumulator register.
#define CKJIT_NAMES_32                                                   \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CKJIT_NAMES_64                                                               \
  CKJIT_NAMES_32                                                                     \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CKJIT_NAMES_96                                                               \
  CKJIT_NAMES_64                                                                     \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define CKJIT_NAMES_128                                                                          \
  CKJIT_NAMES_96                                                                                 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126"   \
  ", %127"
#define CKJIT_TOTALS_4(as, i) as(totals[i]), as(totals[i + 1]), as(totals[i + 2]), as(totals[i + 3])
#define CKJIT_TOTALS_16(as, i)                                                 \
  CKJIT_TOTALS_4(as, i), CKJIT_TOTALS_4(as, i + 4), CKJIT_TOTALS_4(as, i + 8), \
      CKJIT_TOTALS_4(as, i + 12)
#define CKJIT_TOTALS_32(as, i) CKJIT_TOTALS_16(as, i), CKJIT_TOTALS_16(as, i + 16)
#define CKJIT_TOTALS_64(as, i) CKJIT_TOTALS_32(as, i), CKJIT_TOTALS_32(as, i + 32)
#define CKJIT_TOTALS_96(as, i) CKJIT_TOTALS_64(as, i), CKJIT_TOTALS_32(as, i + 64)
#define CKJIT_TOTALS_128(as, i) CKJIT_TOTALS_64(as, i), CKJIT_TOTALS_64(as, i + 64)

#define CKJIT_WGMMA_OF(kind, as, ending, width, count, at_keep, at_operands)            \
  asm volatile("{ .reg .pred keep;\n setp.ne.b32 keep, " at_keep                        \
               ", 0;\n"                                                                 \
               "wgmma.mma_async.sync.aligned.m64n" #width kind " {" CKJIT_NAMES_##count \
               "}, " at_operands ", keep" ending "; }"                                  \
               : CKJIT_TOTALS_##count(as, 0)                                            \
               : "r"(int(keep)), "l"(a), "l"(b), "n"(int(!kAAlongK)), "n"(int(!kBAlongK)))
#define CKJIT_WGMMA(at_transposes, ...)                                               \
  if constexpr (kSame<Element, f16>)                                                  \
    CKJIT_WGMMA_OF("k16.f32.f16.f16", "+f", ", 1, 1, " at_transposes, __VA_ARGS__);   \
  else if constexpr (kSame<Element, bf16>)                                            \
    CKJIT_WGMMA_OF("k16.f32.bf16.bf16", "+f", ", 1, 1, " at_transposes, __VA_ARGS__); \
  else if constexpr (kSame<Element, e4m3fn>)                                          \
    CKJIT_WGMMA_OF("k32.f32.e4m3.e4m3", "+f", ", 1, 1", __VA_ARGS__);                 \
  else if constexpr (kSame<Element, e5m2>)                                            \
    CKJIT_WGMMA_OF("k32.f32.e5m2.e5m2", "+f", ", 1, 1", __VA_ARGS__);                 \
  else CKJIT_WGMMA_OF("k32.s32.s8.s8", "+r", "", __VA_ARGS__);

// totals = a @ b + (keep ? totals : 0). A warp has 16 rows, in which value i of a lane lies at row
// lane / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + lane % 4 * 2 + i % 2.
template <class Element, int kN, bool kAAlongK, bool kBAlongK>
CKJIT_INLINE void multiply(SumOf<Element> (&totals)[kN / 2], u64 a, u64 b, bool keep) {
  static_assert(sizeof(Element) == 2 || (kAAlongK && kBAlongK), "only 16-bit types transpose");
  if constexpr (kN == 64) {
    CKJIT_WGMMA("%35, %36", 64, 32, "%32", "%33, %34")
  } else if constexpr (kN == 128) {
    CKJIT_WGMMA("%67, %68", 128, 64, "%64", "%65, %66")
  } else if constexpr (kN == 192) {
    CKJIT_WGMMA("%99, %100", 192, 96, "%96", "%97, %98")
  } else {
    static_assert(kN == 256);
    CKJIT_WGMMA("%131, %132", 256, 128, "%128", "%129, %130")
  }
}

}  // namespace ckjit::sm90
