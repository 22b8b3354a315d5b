// The entry point of a kernel's shared library: unpacks its arguments and spreads its blocks.
#pragma once

#include <pthread.h>
#include <sched.h>

#include "arch/cpu_vectors.h"

namespace ckjit::cpu {

inline constexpr int kMaxWorkers = 256;

// Arguments lie at their natural alignment, as on a GPU.
template <class Argument> Argument take_argument(const char* packed, u64& offset) {
  offset = (offset + alignof(Argument) - 1) / alignof(Argument) * alignof(Argument);
  alignas(Argument) char bytes[sizeof(Argument)];
  memcpy(bytes, packed + offset, sizeof(Argument));
  offset += sizeof(Argument);
  return *reinterpret_cast<Argument*>(bytes);
}

template <auto kKernel, class... Arguments> void call_packed(const char* packed) {
  struct Call {
    CKJIT_INLINE Call(Arguments... arguments) { kKernel(arguments...); }
  };
  u64 offset = 0;
  Call{take_argument<Arguments>(packed, offset)...};  // Braces evaluate left to right.
}

// An argument's type may ask for the whole kernel to be compiled for each width of vector, or
// promise that its threads never wait for each other.
template <class Type> constexpr auto has_loops(int) -> decltype(+Type::kHasVectorLoops) {
  return Type::kHasVectorLoops;
}
template <class> constexpr bool has_loops(...) { return false; }
template <class Type> constexpr auto never_waits(int) -> decltype(+Type::kNeverWaits) {
  return Type::kNeverWaits;
}
template <class> constexpr bool never_waits(...) { return false; }

template <auto kKernel, class... Arguments>
Launch launch_of(void (*)(Arguments...), const Dim* grid_and_block, u32 shared_bytes,
                 const char* arguments, int most_vector_bytes) {
  const auto run_thread = [](const char* packed) {
    const auto call = [=](auto) { call_packed<kKernel, Arguments...>(packed); };
    if constexpr ((has_loops<Arguments>(0) || ...)) vectorised(call);
    else call(0);
  };
  return {grid_and_block[0],
          grid_and_block[1],
          shared_bytes,
          run_thread,
          arguments,
          most_vector_bytes,
          (never_waits<Arguments>(0) || ...)};
}

inline void* work_on(void* launch) {
  Block(*static_cast<Launch*>(launch)).work();
  return nullptr;
}

// Linux often queues a new thread behind its creator, and moves it only milliseconds later.
inline void keep_off_this_core(pthread_attr_t* attributes) {
  cpu_set_t others;
  if (sched_getaffinity(0, sizeof(others), &others) != 0) return;
  CPU_CLR(sched_getcpu(), &others);
  if (CPU_COUNT(&others) > 0) pthread_attr_setaffinity_np(attributes, sizeof(others), &others);
}

// Threads last for one launch, so that a fork never finds a pool with its workers gone.
inline int spread(Launch launch, int workers) {
  pthread_t helpers[kMaxWorkers];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (workers > 1) keep_off_this_core(&attributes);
  int started = 0;
  while (started + 1 < min(workers, kMaxWorkers) &&
         pthread_create(&helpers[started], &attributes, work_on, &launch) == 0) {
    ++started;
  }
  work_on(&launch);
  while (started > 0) pthread_join(helpers[--started], nullptr);
  pthread_attr_destroy(&attributes);
  return launch.status;
}

}  // namespace ckjit::cpu

#define CKJIT_CPU_ENTRY(kernel)                                                            \
  extern "C" __attribute__((visibility("default"))) int ckjit_launch(                      \
      const ckjit::cpu::Dim* grid_and_block, unsigned shared_bytes, const char* arguments, \
      int workers, int most_vector_bytes) {                                                \
    return ckjit::cpu::spread(                                                             \
        ckjit::cpu::launch_of<::kernel>(::kernel, grid_and_block, shared_bytes, arguments, \
                                        most_vector_bytes),                                \
        workers);                                                                          \
  }
