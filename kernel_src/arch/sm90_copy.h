// Hopper's asynchronous copies (TMA), the barriers that they signal, and clusters of blocks.
// Shared memory is named by its 32-bit address.
#pragma once

#include "common/numeric.h"

namespace ckjit::sm90 {

// Encoded on the host by the driver; passed as a __grid_constant__ parameter.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

CKJIT_INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

CKJIT_INLINE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// True in one lane of the warp, always the same. Told so, the compiler needs no loop over the lanes
// around a copy.
CKJIT_INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one;\n elect.sync _|one, 0xffffffff;\n selp.u32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected;
}

CKJIT_INLINE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Only a hint: a block that is preempted may go on elsewhere.
CKJIT_INLINE u32 multiprocessor() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

CKJIT_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\n barrier.cluster.wait;" ::: "memory");
}

// The two halves of a barrier that orders only the setting up of Barriers.
CKJIT_INLINE void arrive_in_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
CKJIT_INLINE void wait_in_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in another block of the cluster.
CKJIT_INLINE u32 address_in_block(u32 address, u32 rank) {
  u32 twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address), "r"(rank));
  return twin;
}

struct Barrier {
  u32 address;

  CKJIT_INLINE void initialise(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  static CKJIT_INLINE void publish_initialised() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  CKJIT_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Arrives at this barrier's twin in another block of the cluster.
  CKJIT_INLINE void arrive_at(u32 rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(address, rank))
        : "memory");
  }

  CKJIT_INLINE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // One arrival for the whole warp, after all that its lanes did before.
  CKJIT_INLINE void arrive_as_warp() const {
    sync_wave();
    if (threadIdx.x % kWaveSize == 0) arrive();
  }

  // Each of these two holds the phase open, and must come before this thread's arrival.
  CKJIT_INLINE void expect(u32 bytes) const {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(address),
                 "r"(bytes)
                 : "memory");
  }
  CKJIT_INLINE void expect_own_loads() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  CKJIT_INLINE void wait(u32 phase) const {
    asm volatile(
        "{ .reg .pred done;\n again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(phase)
        : "memory");
  }
};

// To a block of the cluster, whose barrier counts the bytes.
CKJIT_INLINE void send_128(u32 rank, u32 to, Bits128 bits, Barrier arrived) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(address_in_block(to, rank)),
      "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w),
      "r"(address_in_block(arrived.address, rank))
      : "memory");
}

struct BoxPlace {
  int inner, outer, matrix;
};

// Copies one box of the map to the same address in the kBlocks blocks of the cluster whose bits are
// set in `blocks`. What lies outside the matrix arrives as zeros. With kOnce, L2 drops it first.
// Otherwise it carries no hint, since L2 merges only the requests that have none.
template <int kBlocks, bool kOnce>
CKJIT_INLINE void load_box(u32 to, const TensorMap& map, BoxPlace at, Barrier arrived, u16 blocks) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define CKJIT_LOAD_BOX(kind, operands)                                                            \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" kind \
               " [%0], [%1, {%2, %3, %4}], [%5]" operands ";" ::"r"(to),                          \
               "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.matrix), "r"(arrived.address),     \
               "h"(blocks), "l"(policy)                                                           \
               : "memory")
  if constexpr (kBlocks == 1 && !kOnce) CKJIT_LOAD_BOX("", "");
  else if constexpr (kBlocks == 1) CKJIT_LOAD_BOX(".L2::cache_hint", ", %7");
  else if constexpr (!kOnce) CKJIT_LOAD_BOX(".multicast::cluster", ", %6");
  else CKJIT_LOAD_BOX(".multicast::cluster.L2::cache_hint", ", %6, %7");
#undef CKJIT_LOAD_BOX
}

// The same for a map of four axes, into this block alone.
CKJIT_INLINE void load_box(u32 to, const TensorMap& map, int first, int second, int third,
                           int fourth, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(first), "r"(second), "r"(third), "r"(fourth), "r"(arrived.address)
      : "memory");
}

// Starts copying 16 bytes, or zeros if they do not exist, without the copy engine.
CKJIT_INLINE void load_vector(u32 to, const void* from, bool exists) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"
      " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, absent; }" ::"r"(to),
      "l"(from), "r"(u32(exists))
      : "memory");
}

// The same for a float. The rest of its line comes into L2.
CKJIT_INLINE void load_float(u32 to, const void* from) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

// A whole warp copies kPanels lines of 128 bytes from each of 32 rows, under the copy engine's
// swizzle. A lane gives its row's start, or null for zeros. Bytes from `length` on are zeros too.
template <int kPanels, int kRows = kWaveSize>
CKJIT_INLINE void gather_lines(u32 to, u32 panel_bytes, const void* own_row, int length) {
  const u32 lane = threadIdx.x % kWaveSize;
#pragma unroll
  for (int first = 0; first < kRows; first += 4) {
    const u32 row = first + lane / 8, byte = (lane ^ row) % 8 * 16;
    const char* start = reinterpret_cast<const char*>(__shfl_sync(~0u, u64(own_row), row));
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      load_vector(to + panel * panel_bytes + first * 128 + lane * 16, start + panel * 128 + byte,
                  start && int(panel * 128 + byte) < length);
    }
  }
}

CKJIT_INLINE void prefetch_box(const TensorMap& map, BoxPlace at) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(at.inner), "r"(at.outer), "r"(at.matrix));
}

// What lies outside the matrix is dropped. With `once`, L2 drops it first.
CKJIT_INLINE void store_box(const TensorMap& map, BoxPlace at, u32 from, bool once) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define CKJIT_STORE_BOX(kind, operands)                                             \
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group" kind         \
               " [%0, {%1, %2, %3}], [%4]" operands ";" ::"l"(&map),                \
               "r"(at.inner), "r"(at.outer), "r"(at.matrix), "r"(from), "l"(policy) \
               : "memory")
  if (once) CKJIT_STORE_BOX(".L2::cache_hint", ", %5");
  else CKJIT_STORE_BOX("", "");
#undef CKJIT_STORE_BOX
}

// Ends a group of stores, which may be empty.
CKJIT_INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's last kPending groups have read their shared memory.
template <int kPending> CKJIT_INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Makes the writes to shared memory that this thread has seen visible to the copy engine and wgmma.
CKJIT_INLINE void publish_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Four 8x8 matrices of 16-bit elements; each lane names one row of one, as it is to lie.
template <bool kTransposed> CKJIT_INLINE void store_matrices(u32 row, const u32* words) {
#define CKJIT_STORE_MATRICES(kind)                                        \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" kind                       \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),          \
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) \
               : "memory")
  if constexpr (kTransposed) CKJIT_STORE_MATRICES(".trans");
  else CKJIT_STORE_MATRICES("");
#undef CKJIT_STORE_MATRICES
}

CKJIT_INLINE u16 load_shared_16(u32 address) {
  u16 bits;
  asm volatile("ld.shared.u16 %0, [%1];" : "=h"(bits) : "r"(address) : "memory");
  return bits;
}

CKJIT_INLINE void store_shared_16(u32 address, u16 bits) {
  asm volatile("st.shared.u16 [%0], %1;" ::"r"(address), "h"(bits) : "memory");
}

CKJIT_INLINE Bits128 load_shared_128(u32 address) {
  Bits128 bits;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "r"(address)
               : "memory");
  return bits;
}

template <class Element> CKJIT_INLINE u32 pack_pair(float low, float high) {
  u32 word;
  if constexpr (kSame<Element, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

}  // namespace ckjit::sm90
