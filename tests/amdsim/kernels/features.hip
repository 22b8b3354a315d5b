// One small kernel for each thing that a wave can do besides arithmetic.

KERNEL coordinates(int* out) {
  const int size[] = {BLOCK_SIZE, __builtin_amdgcn_workgroup_size_y(),
                      __builtin_amdgcn_workgroup_size_z()};
  const int x = INDEX, y = BLOCK_Y * size[1] + __builtin_amdgcn_workitem_id_y();
  const int z = __builtin_amdgcn_workgroup_id_z() * size[2] + __builtin_amdgcn_workitem_id_z();
  const int width = __builtin_amdgcn_grid_size_x(), height = __builtin_amdgcn_grid_size_y();
  out[(z * height + y) * width + x] = x + 100 * y + 10000 * z;
}

KERNEL collatz(const u32* in, u32* out) {
  u32 steps = 0;
  for (u32 value = in[INDEX]; value != 1; ++steps) value = value % 2 ? 3 * value + 1 : value / 2;
  out[INDEX] = steps;
}

// The last block to finish adds up what every block found.
KERNEL BOUNDS(256) sum(const float* in, int count, float* partial, u32* finished, float* total) {
  SHARED float of_wave[256 / WAVE];
  const int blocks = __builtin_amdgcn_grid_size_x() / 256;
  float value = 0;
  for (int i = INDEX; i < count; i += blocks * 256) value += __builtin_nontemporal_load(in + i);
  for (int mask = 1; mask < WAVE; mask *= 2)
    value += as<float>(__builtin_amdgcn_ds_bpermute((THREAD ^ mask) * 4, as<int>(value)));
  if (THREAD % WAVE == 0) of_wave[THREAD / WAVE] = value;
  barrier();
  if (THREAD != 0) return;
  for (int wave = 1; wave < 256 / WAVE; ++wave) value += of_wave[wave];
  partial[BLOCK] = value;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
  if (__atomic_fetch_add(finished, 1, __ATOMIC_ACQ_REL) != blocks - 1) return;
  for (int block = 0; block < blocks; ++block) *total += partial[block];
}

#define FETCH(name, pointer, value) \
  __hip_atomic_fetch_##name(pointer, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)

template <class T> DEVICE void update_all(T* cells, T value) {
  FETCH(add, cells, value);
  FETCH(min, cells + 1, value);
  FETCH(max, cells + 2, value);
  T seen = __hip_atomic_load(cells + 3, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  while (!__hip_atomic_compare_exchange_strong(cells + 3, &seen, seen - value, __ATOMIC_RELAXED,
                                               __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)) {}
}

#define ATOMICS(T)                                         \
  KERNEL atomics_##T(const T* in, T* global, T* shared) {  \
    SHARED T cells[32];                                    \
    if (THREAD < 32) cells[THREAD] = 0;                    \
    barrier();                                             \
    update_all(global + THREAD % 8 * 4, in[THREAD]);       \
    update_all(cells + THREAD % 8 * 4, in[THREAD]);        \
    barrier();                                             \
    if (THREAD < 32) shared[THREAD] = cells[THREAD];       \
  }
ATOMICS(i32) ATOMICS(u32) ATOMICS(i64) ATOMICS(f32) ATOMICS(f64)

// Each block waits for the next, which needs a barrier of its own to get there.
KERNEL chain(int* flags) {
  if (THREAD == 0)
    while (!__atomic_load_n(flags + BLOCK + 1, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(1);
  barrier();
  if (THREAD == 0) __atomic_store_n(flags + BLOCK, flags[BLOCK + 1] + 1, __ATOMIC_RELEASE);
}

KERNEL BOUNDS(64) private_array(const int* in, const int* picks, int* out) {
  int values[100];
  for (int i = 0; i < 100; ++i) values[i] = in[i] * THREAD;
  values[picks[THREAD] / 2] += 1;
  out[THREAD] = values[picks[THREAD]];
}

KERNEL register_array(const Vec<int, 32>* in, int* out) {
  Vec<int, 32> values = in[THREAD];
  values[BLOCK * 5 % 32] = -THREAD;
  out[INDEX] = values[(THREAD + BLOCK) % 32];
}

KERNEL byte_dot(const int* in, int* out) {
  const int a = in[THREAD], b = in[THREAD + 64];
#if defined(__GFX11__) || defined(__GFX12__)
  out[THREAD] = __builtin_amdgcn_sudot4(true, a, true, b, THREAD, false);
#else
  out[THREAD] = __builtin_amdgcn_sdot4(a, b, THREAD, false);
#endif
}

KERNEL spills(const volatile int* in, volatile int* out) {
  int values[280];
#pragma unroll
  for (int i = 0; i < 280; ++i) values[i] = in[i * 64 + THREAD];
#pragma unroll
  for (int i = 0; i < 280; ++i) out[i * 64 + THREAD] = values[279 - i];
}

DEVICE const int kPrimes[] = {2, 3, 5, 7, 11, 13, 17, 19};
DEVICE int offset = 1000;

DEVICE __attribute__((noinline)) int add_prime(int* pointer, int which) {
  return *pointer += kPrimes[which % 8] + offset;
}

KERNEL BOUNDS(64) generic_pointers(int* global, int* out) {
  SHARED int shared[64];
  int local = 300;
  shared[THREAD] = 200;
  int* pointer = THREAD % 3 == 0 ? global + THREAD : THREAD % 3 == 1 ? shared + THREAD : &local;
  add_prime(pointer, THREAD);
  out[THREAD] = global[THREAD] + shared[THREAD] + local;
}

template <class T> DEVICE void reverse(const T* in, T* out) {
  SHARED T tile[2][128];
  tile[0][THREAD] = in[THREAD];
  tile[1][THREAD] = in[THREAD + 128];
  barrier();
  struct __attribute__((packed)) Pair { T first, second; };
  ((Pair*)out)[THREAD] = Pair{tile[1][127 - THREAD], tile[0][127 - THREAD]};
}
struct Triple { int values[3]; };
using Quad = Vec<int, 4>;
#define REVERSE(bytes, T) KERNEL reverse_##bytes(const T* in, T* out) { reverse(in, out); }
REVERSE(1, u8) REVERSE(2, u16) REVERSE(4, u32) REVERSE(8, u64) REVERSE(12, Triple) REVERSE(16, Quad)

KERNEL gather_halves(const i16* words, const i8* bytes, Vec<i16, 2>* out, i16* upper) {
  out[THREAD] = Vec<i16, 2>{words[THREAD * 3], words[THREAD]};
  out[THREAD + 64] = Vec<i16, 2>{bytes[THREAD], (u8)bytes[THREAD * 2]};
  upper[THREAD] = ((const u32*)words)[THREAD] * 3 >> 16;
}

DEVICE Quad raw_buffer_load(Quad, int, int, int) __asm("llvm.amdgcn.raw.buffer.load.v4i32");
DEVICE void raw_buffer_store(Quad, Quad, int, int, int) __asm("llvm.amdgcn.raw.buffer.store.v4i32");

DEVICE Quad descriptor(const void* base, int bytes) {
  return {(int)(u64)base, (int)((u64)base >> 32), bytes, WAVE == 64 ? 0x20000 : 0x31004000};
}

KERNEL buffers(const int* in, int in_bytes, int* out, int out_bytes) {
  const Quad value = raw_buffer_load(descriptor(in, in_bytes), THREAD * 16, 0, 0);
  raw_buffer_store(value + 1, descriptor(out, out_bytes), THREAD * 16, 0, 0);
}

KERNEL BOUNDS(WAVE) across_lanes(const int* in, int* out) {
  const int value = in[THREAD];
  const u64 odd = WAVE == 64 ? __builtin_amdgcn_uicmp(value & 1, 0, 33)
                             : (u32)__builtin_amdgcn_uicmp(value & 1, 0, 33);
  const int results[] = {
      __builtin_amdgcn_readfirstlane(value),
      __builtin_amdgcn_readlane(value, 21),
      (int)__builtin_amdgcn_mbcnt_hi(odd >> 32, __builtin_amdgcn_mbcnt_lo(odd, 0)),
      __builtin_amdgcn_ds_permute((THREAD + 1) % WAVE * 4, value),
      __builtin_amdgcn_ds_swizzle(value, 0x101F),
      __builtin_amdgcn_ds_swizzle(value, 0x0458),
      __builtin_amdgcn_update_dpp(-1, value, 0x1B, 15, 15, false),
      __builtin_amdgcn_update_dpp(-1, value, 0x103, 15, 15, false),
      __builtin_amdgcn_update_dpp(0, value, 0x112, 15, 15, true) + value,
      __builtin_amdgcn_update_dpp(-1, value, 0x124, 1, 6, false),
      __builtin_amdgcn_update_dpp(-1, value, 0x140, 15, 15, false),
#if defined(__GFX9__)
      __builtin_amdgcn_update_dpp(-1, value, 0x142, 10, 15, false),
#else
      (int)__builtin_amdgcn_permlanex16(-1, value, ~0u, ~0u, false, false) | (THREAD < 16 ? -1 : 0),
#endif
  };
  for (int i = 0; i < sizeof(results) / 4; ++i) out[i * WAVE + THREAD] = results[i];
}

#if defined(__gfx950__)
// Two loads, after which only `kPending` may be on their way when the first one's bytes are read.
template <int kPending> DEVICE void load_into_lds(Quad* in, Quad* out, int mask) {
  SHARED Quad tile[2][128];
  using Global = __attribute__((address_space(1))) void*;
  using Local = __attribute__((address_space(3))) void*;
  for (Quad* half : tile) {
    __builtin_amdgcn_global_load_lds((Global)(in + THREAD), (Local)(half + THREAD / 64 * 64), 16, 0, 0);
  }
  Quad read;
  asm volatile("s_waitcnt vmcnt(%2)\n s_barrier\n ds_read_b128 %0, %1\n s_waitcnt vmcnt(0) lgkmcnt(0)"
               : "=v"(read)
               : "v"((Local)&tile[0][THREAD ^ mask]), "n"(kPending)
               : "memory");
  out[THREAD] = read;
}
KERNEL BOUNDS(128) direct_to_lds(Quad* in, Quad* out, int mask) { load_into_lds<1>(in, out, mask); }
KERNEL BOUNDS(128) direct_to_lds_too_lax(Quad* in, Quad* out, int mask) { load_into_lds<2>(in, out, mask); }

KERNEL BOUNDS(64) transposing_reads(u64* in, u64* out) {
  SHARED u64 tile[64];
  tile[THREAD] = in[THREAD];
  barrier();
  using Shorts = __attribute__((address_space(3))) Vec<i16, 4>*;
  using Words = __attribute__((address_space(3))) Vec<i32, 2>*;
  out[THREAD] = as<u64>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((Shorts)&tile[THREAD]));
  out[64 + THREAD] = as<u64>(__builtin_amdgcn_ds_read_tr8_b64_v2i32((Words)&tile[THREAD]));
}
#endif

template <class T> DEVICE void strided_read(int stride, T* out) {
  extern SHARED Quad storage[];
  out[THREAD] = ((T*)storage)[THREAD * stride];
}
KERNEL read_b32(int stride, u32* out) { strided_read(stride, out); }
KERNEL read_b64(int stride, u64* out) { strided_read(stride, out); }
KERNEL read_b128(int stride, Quad* out) { strided_read(stride, out); }

KERNEL counted_loop(int trips, float* values) {
#pragma nounroll
  for (int trip = 0; trip < trips + BLOCK; ++trip)
    values[INDEX] = __builtin_floorf(values[INDEX]) * 1.5f;
}
