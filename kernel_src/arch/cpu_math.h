// The functions that both vendors have and the C library lacks.
#pragma once

#ifndef rsqrt
template <class Number> inline auto rsqrt(Number value) { return 1 / sqrt(value); }
#endif
#ifndef __saturatef
inline float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }
#endif
#ifndef __fdividef
inline float __fdividef(float a, float b) { return a / b; }
#endif
#ifndef __float_as_int
inline int __float_as_int(float value) { return ckjit::bit_cast<int>(value); }
#endif
#ifndef __float_as_uint
inline unsigned __float_as_uint(float value) { return ckjit::bit_cast<unsigned>(value); }
#endif
#ifndef __int_as_float
inline float __int_as_float(int bits) { return ckjit::bit_cast<float>(bits); }
#endif
#ifndef __uint_as_float
inline float __uint_as_float(unsigned bits) { return ckjit::bit_cast<float>(bits); }
#endif
#ifndef __popc
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
#endif
#ifndef __clz
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
#endif

// glibc declares these, but does not export them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
