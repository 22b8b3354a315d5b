// Hopper's wgmma: a warpgroup of 128 threads multiplies 64 x 16 by 16 x kN from shared memory.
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
template <int kCount> CKJIT_INLINE void pin(float (&totals)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(totals[i])::"memory");
}

// The instruction names every accumulator register.
#define CKJIT_NAMES_32                                                   \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CKJIT_NAMES_64                                                               \
  CKJIT_NAMES_32                                                                     \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CKJIT_NAMES_128                                                                          \
  CKJIT_NAMES_64                                                                                 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
  "%127"
#define CKJIT_TOTALS_4(i) \
  "+f"(totals[i]), "+f"(totals[i + 1]), "+f"(totals[i + 2]), "+f"(totals[i + 3])
#define CKJIT_TOTALS_16(i) \
  CKJIT_TOTALS_4(i), CKJIT_TOTALS_4(i + 4), CKJIT_TOTALS_4(i + 8), CKJIT_TOTALS_4(i + 12)
#define CKJIT_TOTALS_32(i) CKJIT_TOTALS_16(i), CKJIT_TOTALS_16(i + 16)
#define CKJIT_TOTALS_64(i) CKJIT_TOTALS_32(i), CKJIT_TOTALS_32(i + 32)
#define CKJIT_TOTALS_128(i) CKJIT_TOTALS_64(i), CKJIT_TOTALS_64(i + 64)

#define CKJIT_WGMMA_OF(type, width, count, at_keep, at_operands, at_transposes)                \
  asm volatile("{ .reg .pred keep;\n setp.ne.b32 keep, " at_keep                               \
               ", 0;\n"                                                                        \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type             \
               " {" CKJIT_NAMES_##count "}, " at_operands ", keep, 1, 1, " at_transposes "; }" \
               : CKJIT_TOTALS_##count(0)                                                       \
               : "r"(int(keep)), "l"(a), "l"(b), "n"(int(!kAAlongK)), "n"(int(!kBAlongK)))
#define CKJIT_WGMMA(...)                                                 \
  if constexpr (kSame<Element, f16>) CKJIT_WGMMA_OF("f16", __VA_ARGS__); \
  else CKJIT_WGMMA_OF("bf16", __VA_ARGS__);

// totals = a @ b + (keep ? totals : 0). A warp has 16 rows, in which value i of a lane lies at row
// lane / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + lane % 4 * 2 + i % 2.
template <class Element, int kN, bool kAAlongK, bool kBAlongK>
CKJIT_INLINE void multiply(float (&totals)[kN / 2], u64 a, u64 b, bool keep) {
  if constexpr (kN == 64) {
    CKJIT_WGMMA(64, 32, "%32", "%33, %34", "%35, %36")
  } else if constexpr (kN == 128) {
    CKJIT_WGMMA(128, 64, "%64", "%65, %66", "%67, %68")
  } else {
    static_assert(kN == 256);
    CKJIT_WGMMA(256, 128, "%128", "%129, %130", "%131, %132")
  }
}

}  // namespace ckjit::sm90
