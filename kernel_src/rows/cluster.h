// Merges states across the blocks of one of Hopper's clusters, once in a kernel.
#pragma once

#include "common/block_reduce.h"
#if defined(CKJIT_NVIDIA)
#include "arch/sm90_copy.h"
#endif

namespace ckjit::rows {

// Every thread calls prepare() at the start, and merge() later, with its block's state.
template <int kBlocks> struct Cluster;

template <> struct Cluster<1> {
  static CKJIT_INLINE void prepare() {}
  template <class Operation, class State> static CKJIT_INLINE State merge(State state) {
    return state;
  }
};

#if defined(CKJIT_NVIDIA)
// Each block sends its state to all, so none has to outlive another's reads.
template <int kBlocks> struct Cluster {
  static CKJIT_INLINE void prepare() {
    if (threadIdx.x == 0) {
      received().initialise(1);
      sm90::Barrier::publish_initialised();
    }
    sm90::arrive_in_cluster();
  }

  template <class Operation, class State> static CKJIT_INLINE State merge(State state) {
    struct alignas(16) Padded {
      State state;
    };
    __shared__ Bits128 offered[kBlocks];
    sm90::wait_in_cluster();
    if (threadIdx.x == 0) received().arrive_expecting(sizeof(offered));
    if (threadIdx.x < kBlocks) {
      const u32 place = shared_address(offered + sm90::cluster_rank());
      sm90::send_128(threadIdx.x, place, bit_cast<Bits128>(Padded{state}), received());
    }
    received().wait(0);
    state = bit_cast<Padded>(offered[threadIdx.x % kBlocks]).state;
    return agreed<1>(merge_in_wave<Operation>(state, 1, kBlocks), kBlocks);
  }

 private:
  static CKJIT_INLINE sm90::Barrier received() {
    __shared__ u64 word;
    return {shared_address(&word)};
  }
};
#endif

}  // namespace ckjit::rows
