// Hopper's wgmma: a warpgroup of 128 threads multiplies 64 rows by kN, over 32 bytes of k, from
// shared memory. The 64 rows may also come from registers.
#pragma once

#include "common/vector.h"

namespace ckjit::sm90 {

inline constexpr int kWarpgroupThreads = 128;

template <int kCount> CKJIT_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount> CKJIT_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Named barriers. Number 0 is the whole block's.
enum : int { kFirstTurn = 1, kFirstWarpgroup = 3 };

template <int kWarpgroups> CKJIT_INLINE void sync_at(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kWarpgroups * kWarpgroupThreads) : "memory");
}

CKJIT_INLINE void sync_warpgroup(int warpgroup) { sync_at<1>(kFirstWarpgroup + warpgroup); }

// Warpgroups hand each other the turn. A third has the barrier of the first's `sync_warpgroup`.
CKJIT_INLINE void await_turn(int warpgroup) { sync_at<2>(kFirstTurn + warpgroup); }

CKJIT_INLINE void give_turn(int warpgroup) {
  asm volatile("bar.arrive %0, %1;" ::"r"(kFirstTurn + warpgroup), "n"(2 * kWarpgroupThreads)
               : "memory");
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
template <int kCount, class Number> CKJIT_INLINE void pin(Number* values) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<Number, float>) asm volatile("" : "+f"(values[i])::"memory");
    else asm volatile("" : "+r"(values[i])::"memory");
  }
}
template <class Sum, int kCount> CKJIT_INLINE void pin(Sum (&totals)[kCount]) {
  pin<kCount>(&totals[0]);
}

// The instruction names every accumulator register. They are the operands from 3 on, of which f
// takes the first four, and g each further four.
// clang-format off
#define CKJIT_SUMS_8(f, g) f(3, 4, 5, 6)
#define CKJIT_SUMS_16(f, g) CKJIT_SUMS_8(f, g) g(7, 8, 9, 10)
#define CKJIT_SUMS_24(f, g) CKJIT_SUMS_16(f, g) g(11, 12, 13, 14)
#define CKJIT_SUMS_32(f, g) CKJIT_SUMS_24(f, g) g(15, 16, 17, 18)
#define CKJIT_SUMS_40(f, g) CKJIT_SUMS_32(f, g) g(19, 20, 21, 22)
#define CKJIT_SUMS_48(f, g) CKJIT_SUMS_40(f, g) g(23, 24, 25, 26)
#define CKJIT_SUMS_56(f, g) CKJIT_SUMS_48(f, g) g(27, 28, 29, 30)
#define CKJIT_SUMS_64(f, g) CKJIT_SUMS_56(f, g) g(31, 32, 33, 34)
#define CKJIT_SUMS_72(f, g) CKJIT_SUMS_64(f, g) g(35, 36, 37, 38)
#define CKJIT_SUMS_80(f, g) CKJIT_SUMS_72(f, g) g(39, 40, 41, 42)
#define CKJIT_SUMS_88(f, g) CKJIT_SUMS_80(f, g) g(43, 44, 45, 46)
#define CKJIT_SUMS_96(f, g) CKJIT_SUMS_88(f, g) g(47, 48, 49, 50)
#define CKJIT_SUMS_104(f, g) CKJIT_SUMS_96(f, g) g(51, 52, 53, 54)
#define CKJIT_SUMS_112(f, g) CKJIT_SUMS_104(f, g) g(55, 56, 57, 58)
#define CKJIT_SUMS_120(f, g) CKJIT_SUMS_112(f, g) g(59, 60, 61, 62)
#define CKJIT_SUMS_128(f, g) CKJIT_SUMS_120(f, g) g(63, 64, 65, 66)
#define CKJIT_SUMS_136(f, g) CKJIT_SUMS_128(f, g) g(67, 68, 69, 70)
#define CKJIT_SUMS_144(f, g) CKJIT_SUMS_136(f, g) g(71, 72, 73, 74)
#define CKJIT_SUMS_152(f, g) CKJIT_SUMS_144(f, g) g(75, 76, 77, 78)
#define CKJIT_SUMS_160(f, g) CKJIT_SUMS_152(f, g) g(79, 80, 81, 82)
#define CKJIT_SUMS_168(f, g) CKJIT_SUMS_160(f, g) g(83, 84, 85, 86)
#define CKJIT_SUMS_176(f, g) CKJIT_SUMS_168(f, g) g(87, 88, 89, 90)
#define CKJIT_SUMS_184(f, g) CKJIT_SUMS_176(f, g) g(91, 92, 93, 94)
#define CKJIT_SUMS_192(f, g) CKJIT_SUMS_184(f, g) g(95, 96, 97, 98)
#define CKJIT_SUMS_200(f, g) CKJIT_SUMS_192(f, g) g(99, 100, 101, 102)
#define CKJIT_SUMS_208(f, g) CKJIT_SUMS_200(f, g) g(103, 104, 105, 106)
#define CKJIT_SUMS_216(f, g) CKJIT_SUMS_208(f, g) g(107, 108, 109, 110)
#define CKJIT_SUMS_224(f, g) CKJIT_SUMS_216(f, g) g(111, 112, 113, 114)
#define CKJIT_SUMS_232(f, g) CKJIT_SUMS_224(f, g) g(115, 116, 117, 118)
#define CKJIT_SUMS_240(f, g) CKJIT_SUMS_232(f, g) g(119, 120, 121, 122)
#define CKJIT_SUMS_248(f, g) CKJIT_SUMS_240(f, g) g(123, 124, 125, 126)
#define CKJIT_SUMS_256(f, g) CKJIT_SUMS_248(f, g) g(127, 128, 129, 130)
#define CKJIT_NAMES(a, b, c, d) "%" #a ", %" #b ", %" #c ", %" #d
#define CKJIT_MORE_NAMES(...) ", " CKJIT_NAMES(__VA_ARGS__)
#define CKJIT_FOUR(as, i) , as(totals[i]), as(totals[i + 1]), as(totals[i + 2]), as(totals[i + 3])
#define CKJIT_FLOATS(operand, ...) CKJIT_FOUR("+f", operand - 3)
#define CKJIT_INTEGERS(operand, ...) CKJIT_FOUR("+r", operand - 3)

// The inputs pass for outputs, which gives them the same numbers at every width.
#define CKJIT_WGMMA_OF(width, kind, sums, ending)                                            \
  asm volatile("{ .reg .pred keep;\n setp.ne.b32 keep, %0, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" #width kind                               \
               " {" CKJIT_SUMS_##width(CKJIT_NAMES, CKJIT_MORE_NAMES) "}, %1, %2, keep"      \
               ending "; }"                                                                  \
               : "+r"(keep), "+l"(a), "+l"(b) CKJIT_SUMS_##width(sums, sums)                 \
               : "n"(int(!kAAlongK)), "n"(int(!kBAlongK)))
#define CKJIT_WGMMA(width, transposes)                                                       \
  if constexpr (kN != width) {                                                               \
  } else if constexpr (kSame<Element, f16>)                                                  \
    CKJIT_WGMMA_OF(width, "k16.f32.f16.f16", CKJIT_FLOATS, ", 1, 1, " transposes);           \
  else if constexpr (kSame<Element, bf16>)                                                   \
    CKJIT_WGMMA_OF(width, "k16.f32.bf16.bf16", CKJIT_FLOATS, ", 1, 1, " transposes);         \
  else if constexpr (kSame<Element, e4m3fn>)                                                 \
    CKJIT_WGMMA_OF(width, "k32.f32.e4m3.e4m3", CKJIT_FLOATS, ", 1, 1");                      \
  else if constexpr (kSame<Element, e5m2>)                                                   \
    CKJIT_WGMMA_OF(width, "k32.f32.e5m2.e5m2", CKJIT_FLOATS, ", 1, 1");                      \
  else CKJIT_WGMMA_OF(width, "k32.s32.s8.s8", CKJIT_INTEGERS, "");

// totals = a @ b + (keep ? totals : 0). A warp has 16 rows, in which value i of a lane lies at row
// lane / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + lane % 4 * 2 + i % 2.
template <class Element, int kN, bool kAAlongK, bool kBAlongK>
CKJIT_INLINE void multiply(SumOf<Element>* totals, u64 a, u64 b, int keep) {
  static_assert(sizeof(Element) == 2 || (kAAlongK && kBAlongK), "only 16-bit types transpose");
  static_assert(kN % (kSame<SumOf<Element>, int> ? 16 : 8) == 0 && 16 <= kN && kN <= 256);
  CKJIT_WGMMA(16, "%11, %12") CKJIT_WGMMA(24, "%15, %16") CKJIT_WGMMA(32, "%19, %20")
  CKJIT_WGMMA(40, "%23, %24") CKJIT_WGMMA(48, "%27, %28") CKJIT_WGMMA(56, "%31, %32")
  CKJIT_WGMMA(64, "%35, %36") CKJIT_WGMMA(72, "%39, %40") CKJIT_WGMMA(80, "%43, %44")
  CKJIT_WGMMA(88, "%47, %48") CKJIT_WGMMA(96, "%51, %52") CKJIT_WGMMA(104, "%55, %56")
  CKJIT_WGMMA(112, "%59, %60") CKJIT_WGMMA(120, "%63, %64") CKJIT_WGMMA(128, "%67, %68")
  CKJIT_WGMMA(136, "%71, %72") CKJIT_WGMMA(144, "%75, %76") CKJIT_WGMMA(152, "%79, %80")
  CKJIT_WGMMA(160, "%83, %84") CKJIT_WGMMA(168, "%87, %88") CKJIT_WGMMA(176, "%91, %92")
  CKJIT_WGMMA(184, "%95, %96") CKJIT_WGMMA(192, "%99, %100") CKJIT_WGMMA(200, "%103, %104")
  CKJIT_WGMMA(208, "%107, %108") CKJIT_WGMMA(216, "%111, %112") CKJIT_WGMMA(224, "%115, %116")
  CKJIT_WGMMA(232, "%119, %120") CKJIT_WGMMA(240, "%123, %124") CKJIT_WGMMA(248, "%127, %128")
  CKJIT_WGMMA(256, "%131, %132")
}

#define CKJIT_HELD_WGMMA_OF(width, kind, fragment, transposes)                               \
  asm volatile("{ .reg .pred keep;\n setp.ne.b32 keep, %0, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." kind                    \
               " {" CKJIT_SUMS_##width(CKJIT_NAMES, CKJIT_MORE_NAMES) "}, {" fragment        \
               "}, %2, keep, 1, 1, " transposes "; }"                                        \
               : "+r"(keep), "+l"(unused), "+l"(b)                                           \
                 CKJIT_SUMS_##width(CKJIT_FLOATS, CKJIT_FLOATS)                              \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(!kBAlongK)))
#define CKJIT_HELD_WGMMA(width, first, second, third, fourth, transposes)                    \
  if constexpr (kN != width) {                                                               \
  } else if constexpr (kSame<Element, f16>)                                                  \
    CKJIT_HELD_WGMMA_OF(width, "f16.f16", CKJIT_NAMES(first, second, third, fourth),         \
                        "%" #transposes);                                                    \
  else CKJIT_HELD_WGMMA_OF(width, "bf16.bf16", CKJIT_NAMES(first, second, third, fourth),    \
                           "%" #transposes);

// The same with a in registers, as mma.sync has it. They must not change until it is waited for.
template <class Element, int kN, bool kBAlongK>
CKJIT_INLINE void multiply_held(float* totals, const Array<u32, 4>& a, u64 b, int keep) {
  static_assert(sizeof(Element) == 2 && (kN == 16 || (kN % 32 == 0 && kN <= 256)));
  u64 unused = 0;
  CKJIT_HELD_WGMMA(16, 11, 12, 13, 14, 15) CKJIT_HELD_WGMMA(32, 19, 20, 21, 22, 23)
  CKJIT_HELD_WGMMA(64, 35, 36, 37, 38, 39) CKJIT_HELD_WGMMA(96, 51, 52, 53, 54, 55)
  CKJIT_HELD_WGMMA(128, 67, 68, 69, 70, 71) CKJIT_HELD_WGMMA(160, 83, 84, 85, 86, 87)
  CKJIT_HELD_WGMMA(192, 99, 100, 101, 102, 103) CKJIT_HELD_WGMMA(224, 115, 116, 117, 118, 119)
  CKJIT_HELD_WGMMA(256, 131, 132, 133, 134, 135)
}
// clang-format on

}  // namespace ckjit::sm90
