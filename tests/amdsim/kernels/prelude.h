// What lets one source compile under hiprtc, bare clang and the host compiler.

#if defined(__HIP__)
#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE __attribute__((device))
#define SHARED __attribute__((shared))
#define BOUNDS(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define THREAD ((int)__builtin_amdgcn_workitem_id_x())
#define BLOCK ((int)__builtin_amdgcn_workgroup_id_x())
#define BLOCK_Y ((int)__builtin_amdgcn_workgroup_id_y())
#define BLOCK_SIZE ((int)__builtin_amdgcn_workgroup_size_x())
#define INDEX (BLOCK * BLOCK_SIZE + THREAD)

DEVICE inline void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#else
#define DEVICE
#endif

#if defined(__GFX9__)
#define WAVE 64
#else
#define WAVE 32
#endif

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f16 = _Float16;
using f32 = float;
using f64 = double;
template <class T, int N> using Vec = T __attribute__((ext_vector_type(N)));

template <class To, class From> DEVICE To as(From from) { return __builtin_bit_cast(To, from); }

