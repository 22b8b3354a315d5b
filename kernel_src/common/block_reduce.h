// Merges states across the threads of a wave and of a block, in a fixed order. An Operation has a
// State of whole 32-bit words, and merge(State, State). Counts and strides are powers of two, and
// every thread of the block makes each call, with the same ones.
#pragma once

#include "common/vector.h"

namespace ckjit {

template <class State> CKJIT_INLINE State shuffle_state(const State& state, int mask) {
  constexpr int kWords = sizeof(State) / 4;
  const auto words = bit_cast<Array<u32, kWords>>(state);
  return bit_cast<State>(array_of<kWords>([&](int i) { return shuffle_xor(words[i], mask); }));
}

// Over groups of `count` lanes that lie `stride` apart.
template <class State, class Merge>
CKJIT_INLINE State across_lanes(State state, int stride, int count, Merge merge) {
  for (int mask = stride; mask < stride * count; mask *= 2) {
    state = merge(state, shuffle_state(state, mask));
  }
  return state;
}

template <class Operation, class = void> inline constexpr bool kHasOwnWaveMerge = false;
template <class Operation>
inline constexpr bool kHasOwnWaveMerge<Operation, decltype(void(&Operation::merge_in_wave))> = true;

// The same by an Operation, which may have a quicker way of its own.
template <class Operation, class State>
CKJIT_INLINE State merge_in_wave(State state, int stride, int count) {
  const auto merge = [](State a, State b) { return Operation::merge(a, b); };
  if constexpr (kHasOwnWaveMerge<Operation>) return Operation::merge_in_wave(state, stride, count);
  else return across_lanes(state, stride, count, merge);
}

// Over groups of `count` threads that lie kStride apart. Each thread gets the result, though
// merged in an order of its own.
template <class Operation, int kThreads, int kStride = 1, class State>
CKJIT_INLINE State merge_in_block(State state, int count) {
  constexpr int kInWave = kWaveSize / kStride;
  state = merge_in_wave<Operation>(state, kStride, lesser(count, kInWave));
  if (count <= kInWave) return state;

  __shared__ State offered[kThreads / kWaveSize][kStride];
  const int wave = threadIdx.x / kWaveSize, waves = count / kInWave;
  const int member = threadIdx.x % kWaveSize / kStride, column = threadIdx.x % kStride;
  if (member == 0) offered[wave][column] = state;
  sync_shared();
  const int first_wave = wave & -waves;
  state = offered[first_wave + (member & (waves - 1))][column];
  if constexpr (kThreads / kWaveSize > kInWave) {
    for (int other = member + kInWave; other < waves; other += kInWave) {
      state = Operation::merge(state, offered[first_wave + other][column]);
    }
  }
  sync_shared();  // The next call writes `offered` again.
  return merge_in_wave<Operation>(state, kStride, lesser(waves, kInWave));
}

// Makes what merge_in_block returned the same, bit for bit, throughout a group.
template <int kStride, class State> CKJIT_INLINE State agreed(const State& state, int count) {
  return shuffle_state(state, threadIdx.x % kWaveSize & (count - 1) * kStride);
}

// In a function of its own, so that calls with different lambdas share it.
template <class State, int kRows, int kColumns> CKJIT_INLINE auto& shared_table() {
  __shared__ State table[kRows][kColumns];
  return table;
}

// Each thread holds kWidth states, and threads that lie `slots` apart hold those of the same
// outputs. Calls finish(slot, i, merged) once for each, spread over the block.
template <class Operation, int kThreads, int kMaxSlots, class State, int kWidth, class Finish>
CKJIT_INLINE void merge_columns(Array<State, kWidth> states, int slots, Finish finish) {
  constexpr int kWaves = kThreads / kWaveSize;
  for (int mask = slots; mask < kWaveSize; mask *= 2) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      states[i] = Operation::merge(states[i], shuffle_state(states[i], mask));
    }
  }

  auto& offered = shared_table<State, kWaves, kMaxSlots * kWidth>();
  const int lane = threadIdx.x % kWaveSize;
  if (lane < slots) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      offered[threadIdx.x / kWaveSize][lane * kWidth + i] = states[i];
    }
  }
  sync_shared();
  for (int column = threadIdx.x; column < slots * kWidth; column += kThreads) {
    const auto of_wave = [&](int wave) { return offered[wave][column]; };
    const auto merge = [](State a, State b) { return Operation::merge(a, b); };
    finish(column / kWidth, column % kWidth, fold<kWaves>(of_wave, merge));
  }
  sync_shared();  // The next call writes `offered` again.
}

}  // namespace ckjit
