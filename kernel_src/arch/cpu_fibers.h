// Runs the threads of a block as fibers on one system thread.
//
// A fiber runs until it waits at a barrier or ends, then hands over to the next. Fibers are made
// with makecontext but switched with _longjmp, which needs no system call.
#pragma once

#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

namespace ckjit::cpu {

inline constexpr int kLanes = 32;
inline constexpr int kMaxThreads = 1024;
// The odd cache line keeps the stacks' tops out of one another's cache sets.
inline constexpr u64 kStackBytes = 128 * 1024 + 64;

struct Dim {
  u32 x, y, z;
};

// ckjit/runtime/cpu.py reads these numbers.
enum Status { kOk = 0, kOutOfMemory = 1, kDivergentBarrier = 2 };

struct Launch {
  Dim grid, block;
  u32 shared_bytes;
  void (*run_thread)(const char* arguments);
  const char* arguments;
  int most_vector_bytes;
  bool never_waits;
  u64 next_block;
  int status;
};

struct Barrier {
  int members, waiting, generation;

  void open_if_full() {
    if (waiting < members) return;
    waiting = 0;
    ++generation;
  }

  // As on a GPU, a thread that has ended is not waited for.
  void leave() {
    --members;
    open_if_full();
  }
};

struct Fiber {
  jmp_buf context;
  Dim thread;
  u32 offered;
  bool live;
};

class Block;
inline thread_local Block* block;

class Block {
 public:
  Launch& launch;
  Dim index;
  Fiber* running;
  char* dynamic_shared;

  explicit Block(Launch& launch)
      : launch(launch), threads_(launch.block.x * launch.block.y * launch.block.z) {}

  // Takes blocks from the launch until none is left.
  void work() {
    const u64 shared_bytes = (launch.shared_bytes + 63ull) / 64 * 64;
    if (threads_ == 1 || launch.never_waits) return work_without_fibers(shared_bytes);
    const u64 bytes = shared_bytes + threads_ * (kStackBytes + sizeof(Fiber));
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return fail(kOutOfMemory);
    block = this;
    dynamic_shared = static_cast<char*>(memory);
    char* stacks = dynamic_shared + shared_bytes;
    fibers_ = reinterpret_cast<Fiber*>(stacks + threads_ * kStackBytes);
    for (int thread = 0; thread < threads_; ++thread) create(thread, stacks + thread * kStackBytes);

    while (take_block()) run_block();
    munmap(memory, bytes);
  }

  void sync_block() { wait(whole_); }
  void sync_wave() { wait(waves_[(running - fibers_) / kLanes]); }

  u32 exchange(u32 value, int mask) {
    running->offered = value;
    sync_wave();
    const int partner = (running - fibers_) ^ mask;
    const u32 received = partner < threads_ ? fibers_[partner].offered : value;
    sync_wave();
    return received;
  }

 private:
  const int threads_;
  Fiber* fibers_;
  Barrier whole_, waves_[kMaxThreads / kLanes];
  int idle_turns_;
  jmp_buf scheduler_;

  static Dim unflatten(u64 flat, Dim size) {
    return {u32(flat % size.x), u32(flat / size.x % size.y), u32(flat / size.x / size.y)};
  }

  static __attribute__((noinline)) void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
  }

  static void fiber_main() {
    jump(block->running->context, block->scheduler_);
    for (;;) {
      block->launch.run_thread(block->launch.arguments);
      block->end_thread();
    }
  }

  // Each thread runs to its end in turn. A lone one finds every barrier full.
  void work_without_fibers(u64 shared_bytes) {
    dynamic_shared = static_cast<char*>(aligned_alloc(64, shared_bytes + 64));
    if (!dynamic_shared) return fail(kOutOfMemory);
    Fiber only = {};
    block = this, running = fibers_ = &only, whole_ = waves_[0] = {1, 0, 0};
    while (take_block()) {
      for (int thread = 0; thread < threads_; ++thread) {
        only.thread = unflatten(thread, launch.block);
        launch.run_thread(launch.arguments);
      }
    }
    free(dynamic_shared);
  }

  bool take_block() {
    const Dim grid = launch.grid;
    const u64 flat = __atomic_fetch_add(&launch.next_block, 1, __ATOMIC_RELAXED);
    index = unflatten(flat, grid);
    return flat < u64(grid.x) * grid.y * grid.z &&
           __atomic_load_n(&launch.status, __ATOMIC_RELAXED) == kOk;
  }

  void fail(Status status) { __atomic_store_n(&launch.status, status, __ATOMIC_RELAXED); }

  __attribute__((noinline)) void create(int thread, char* stack) {
    running = fibers_ + thread;
    running->thread = unflatten(thread, launch.block);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stack;
    start.uc_stack.ss_size = kStackBytes;
    start.uc_link = nullptr;
    makecontext(&start, fiber_main, 0);
    if (!_setjmp(scheduler_)) setcontext(&start);
  }

  void run_block() {
    whole_ = {threads_, 0, 0};
    for (int first = 0; first < threads_; first += kLanes) {
      waves_[first / kLanes] = {threads_ - first < kLanes ? threads_ - first : kLanes, 0, 0};
    }
    for (int thread = 0; thread < threads_; ++thread) fibers_[thread].live = true;
    idle_turns_ = 0;
    running = fibers_;
    jump(scheduler_, running->context);
  }

  // Hands over to the next live fiber among `count` neighbours.
  void yield(Fiber* first, int count) {
    Fiber* from = running;
    do {
      if (++running == first + count) running = first;
    } while (!running->live);
    jump(from->context, running->context);
  }

  __attribute__((noinline)) void wait(Barrier& barrier) {
    const int generation = barrier.generation;
    ++barrier.waiting;
    barrier.open_if_full();
    idle_turns_ = 0;
    while (barrier.generation == generation) {
      if (++idle_turns_ > 2 * kMaxThreads) {
        fail(kDivergentBarrier);
        _longjmp(scheduler_, 1);
      }
      if (&barrier == &whole_) {
        yield(fibers_, threads_);
      } else {
        const int first = (&barrier - waves_) * kLanes;
        yield(fibers_ + first, threads_ - first < kLanes ? threads_ - first : kLanes);
      }
    }
  }

  void end_thread() {
    running->live = false;
    waves_[(running - fibers_) / kLanes].leave();
    whole_.leave();
    idle_turns_ = 0;
    if (whole_.members == 0) return jump(running->context, scheduler_);
    yield(fibers_, threads_);
  }
};

}  // namespace ckjit::cpu
