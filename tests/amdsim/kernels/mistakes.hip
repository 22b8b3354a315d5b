// The compiler places its own waits correctly, so a missing one has to be written in assembly.

#if defined(__GFX12__)
#define WAIT_VECTOR(count) "s_wait_loadcnt " #count "\n"
#define WAIT_LDS(count) "s_wait_dscnt " #count "\n"
#define WAIT_SCALAR(count) "s_wait_kmcnt " #count "\n"
#define BARE_BARRIER "s_barrier_signal -1\n s_barrier_wait -1\n"
#else
#define WAIT_VECTOR(count) "s_waitcnt vmcnt(" #count ")\n"
#define WAIT_LDS(count) "s_waitcnt lgkmcnt(" #count ")\n"
#define WAIT_SCALAR(count) WAIT_LDS(count)
#define BARE_BARRIER "s_barrier\n"
#endif

// Issues two loads, waits as told, and then uses the first.
#define TWO_LOADS(name, load, kind, address, wait)                                    \
  KERNEL name(int* data) {                                                            \
    int first, second, copy;                                                          \
    asm volatile(load("%0") load("%1") wait "v_mov_b32 %2, %0\n" WAIT_VECTOR(0)       \
                     WAIT_LDS(0) WAIT_SCALAR(0)                                       \
                 : "=&" kind(first), "=&" kind(second), "=v"(copy) : kind(address));  \
    data[THREAD] = copy;                                                              \
  }

#define VECTOR_LOAD(result) "global_load_dword " result ", %3, off\n"
#define LDS_LOAD(result) "ds_read_b32 " result ", %3\n"
#define SCALAR_LOAD(result) "s_load_dword " result ", %3, 0\n"

TWO_LOADS(vector_enough, VECTOR_LOAD, "v", data, WAIT_VECTOR(1))
TWO_LOADS(vector_too_lax, VECTOR_LOAD, "v", data, WAIT_VECTOR(2))
TWO_LOADS(vector_wrong_counter, VECTOR_LOAD, "v", data, WAIT_LDS(0))
TWO_LOADS(lds_enough, LDS_LOAD, "v", 0, WAIT_LDS(1))
TWO_LOADS(lds_absent, LDS_LOAD, "v", 0, "")
TWO_LOADS(scalar_enough, SCALAR_LOAD, "s", data, WAIT_SCALAR(0))
TWO_LOADS(scalar_out_of_order, SCALAR_LOAD, "s", data, WAIT_SCALAR(1))

// Only the waves below `issuers` issue the second load, which the wait counts on.
KERNEL second_load_in_some_waves(int* data, int issuers) {
  int first, second, copy;
  const int wave = __builtin_amdgcn_readfirstlane(THREAD / WAVE);
  asm volatile(VECTOR_LOAD("%0") "s_cmp_lt_i32 %4, %5\n s_cbranch_scc0 1f\n" VECTOR_LOAD("%1")
               "1:\n" WAIT_VECTOR(1) "v_mov_b32 %2, %0\n" WAIT_VECTOR(0)
               : "=&v"(first), "=&v"(second), "=v"(copy)
               : "v"(data), "s"(wave), "s"(issuers) : "scc");
  data[THREAD + 1] = copy;
}

#define EXCHANGE(name, wait)                                                             \
  KERNEL name(int* data) {                                                               \
    int value;                                                                           \
    asm volatile("ds_write_b32 %1, %1\n" wait BARE_BARRIER "ds_read_b32 %0, %2\n" WAIT_LDS(0) \
                 : "=&v"(value) : "v"(THREAD * 4), "v"((THREAD ^ 64) * 4));              \
    data[THREAD] = value;                                                                \
  }
EXCHANGE(exchange, WAIT_LDS(0))
EXCHANGE(exchange_without_wait, "")

KERNEL two_writers(int* data) {
  SHARED volatile i16 cells[128];
  cells[data[THREAD]] = THREAD;
}

KERNEL read_among_atomics(int* data) {
  SHARED int counter;
  __atomic_fetch_add(&counter, data[THREAD], __ATOMIC_RELAXED);
  if (THREAD == 127) data[0] = *(volatile int*)&counter;
}

KERNEL last_wave_wins(int* data) { *data = THREAD / WAVE; }

KERNEL uniform_read(const int* __restrict__ in, int index, int* __restrict__ out) {
  *out = in[index];
}

KERNEL unknown(int* data) { *data = __builtin_amdgcn_cubeid(data[1], data[2], data[THREAD]); }

KERNEL forever(volatile int* data) { while (!*data) {} }

KERNEL trap(int* data) { if (data[BLOCK]) __builtin_trap(); }
