// The entry point of a kernel's shared library: unpacks its arguments and spreads its blocks.
#pragma once

#include <pthread.h>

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

template <class... Arguments> void call_packed(void (*kernel)(Arguments...), const char* packed) {
  struct Call {
    Call(void (*kernel)(Arguments...), Arguments... arguments) { kernel(arguments...); }
  };
  u64 offset = 0;
  Call{kernel, take_argument<Arguments>(packed, offset)...};  // Braces evaluate left to right.
}

inline void* work_on(void* launch) {
  Block(*static_cast<Launch*>(launch)).work();
  return nullptr;
}

// Threads last for one launch, so that a fork never finds a pool with its workers gone.
inline int spread(Launch launch, int workers) {
  pthread_t helpers[kMaxWorkers];
  int started = 0;
  while (started + 1 < min(workers, kMaxWorkers) &&
         pthread_create(&helpers[started], nullptr, work_on, &launch) == 0) {
    ++started;
  }
  work_on(&launch);
  while (started > 0) pthread_join(helpers[--started], nullptr);
  return launch.status;
}

}  // namespace ckjit::cpu

#define CKJIT_CPU_ENTRY(kernel)                                                                \
  extern "C" __attribute__((visibility("default"))) int ckjit_launch(                          \
      const ckjit::cpu::Dim* grid_and_block, unsigned shared_bytes, const char* arguments,     \
      int workers) {                                                                           \
    auto run_thread = [](const char* packed) { ckjit::cpu::call_packed(::kernel, packed); };   \
    return ckjit::cpu::spread(                                                                 \
        {grid_and_block[0], grid_and_block[1], shared_bytes, run_thread, arguments}, workers); \
  }
