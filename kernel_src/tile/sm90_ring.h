// The ring of shared stages through which Hopper's producer hands operands to its consumers.
#pragma once

#include "arch/schedule.h"
#include "arch/sm90_copy.h"

namespace ckjit::tile {

inline constexpr int kLineBytes = 128, kSwizzleAlignment = 1024;

// The block's shared memory, of which the first bytes are skipped for the swizzle's sake.
template <int kBytes> CKJIT_INLINE char* aligned_storage() {
  const u32 start = shared_address(block_storage<kBytes>());
  return static_cast<char*>(
      __cvta_shared_to_generic(schedule::uniform(start + -start % kSwizzleAlignment)));
}

// A position in it. A stage holds a line of k for each row of A, and then of B. Its two barriers
// lie among the others', kBarrierStart from the first stage.
template <int kStages, int kRowsOfA, int kRowsOfB, int kBarrierStart> struct StageRing {
  using Barrier = sm90::Barrier;
  static constexpr int kABytes = kRowsOfA * kLineBytes,
                       kStageBytes = (kRowsOfA + kRowsOfB) * kLineBytes;
  u32 shared;
  u32 stage = 0, phase = 0;

  CKJIT_INLINE u32 a() const { return shared + stage * kStageBytes; }
  CKJIT_INLINE u32 b() const { return a() + kABytes; }
  CKJIT_INLINE Barrier filled() const { return {shared + kBarrierStart + stage * 16}; }
  CKJIT_INLINE Barrier emptied() const { return {filled().address + 8}; }

  CKJIT_INLINE void initialise(u32 fillers, u32 emptiers) const {
    for (StageRing fresh = *this; fresh.phase == 0; fresh.advance()) {
      fresh.filled().initialise(fillers);
      fresh.emptied().initialise(emptiers);
    }
  }

  CKJIT_INLINE void advance() {
    if (++stage < kStages) return;
    stage = 0;
    phase ^= 1;
  }

  CKJIT_INLINE void skip(u32 steps) {
    phase ^= (stage + steps) / kStages % 2;
    stage = (stage + steps) % kStages;
  }
};

}  // namespace ckjit::tile
