"""C++ expressions in `a`, `b` and `c` of type `T`, chosen to reach many opcodes.

Each is defined for every input: shifts are masked, divisors are odd and positive, and floats are
clamped before they become integers.
"""

HELPERS = """
#define E(name, ...) __builtin_elementwise_##name(__VA_ARGS__)
#define BITS (8 * sizeof(T))
#define CLAMPED(x, low, high) E(min, E(max, (x), (T)low), (T)high)
#define SATURATED(name) E(name##_sat, Vec<T, 1>(a), Vec<T, 1>(b)).x
#define DIVISOR(x) (T)((u64)(x) & ~0ull >> (65 - BITS) | 1)
"""

INTEGER = """
a + b; a - b; a * b; a * b + c; a + b + c; 7 - a; a + 30000; a * 1000; a & b | c; a | b | c
a ^ b ^ c; ~a; ~(a ^ b); a & ~b; a | ~b; a & b | ~a & c; (a ^ b) + c; (a << 3) + b; a << 5 | b
(a + b) << 2; a << (b & BITS - 1); a >> (b & BITS - 1); a >> 3 & 31; (T)(a << 2) >> 5
a / DIVISOR(b); a % DIVISOR(b); a / 7; a % 1000; a / DIVISOR(b & 0xFFF)
(a & 0xFFFF) / DIVISOR(b & 255)
E(min, a, b); E(max, a, b); E(min, E(min, a, b), c); E(max, E(max, a, b), c); CLAMPED(a, 3, 100)
E(max, E(min, a, b), c); E(min, E(max, a, b), c); SATURATED(add); SATURATED(sub)
a < b ? b : c; a <= b ? c : 5; a == b; a != c; a > 100 ? b : c; a >= b && b < c; a & 8 ? b : c
a < 0 ? -a : a; a + (b < c); a - (b > c); (i8)a + (u8)(b >> 8); (i16)a * (i16)b; (u8)a * (u8)b + c
(u32)(a & 0xFFFFFF) * (u32)(b & 0xFFFFFF) + c; (u64)(u32)a * (u32)b >> 32
(i64)(i32)a * (i32)b >> 32
(unsigned __int128)(u64)a * (u64)b >> 64; (i64)(i32)a * (i32)b + c; __builtin_popcountll((u64)a)
a ? __builtin_clzll((u64)a) : 64; a ? __builtin_ctzll((u64)a) : 64; __builtin_bitreverse32(a)
__builtin_bswap32(a); __builtin_rotateright32(a, b); (u16)a | (u32)b << 16
(u32)a >> 16 | b & 0xFFFF0000
a | (T)1 << (b & BITS - 1); ((T)1 << (a & 7)) - 1 << (b & 7); as<u32>((f32)a); as<u64>((f64)a) >> 20
as<u16>((f16)(f32)(i16)a); as<u32>((f32)(u8)(a >> 8))
"""

FLOAT = """
a + b; a - b; a * b; a / b; 1 / a; -a * E(abs, b); E(abs, a) - (T)2.5; (T)(a * (T)0.5) + (T)3.25
E(fma, a, b, c); E(fma, a, (T)1.75, c); E(fma, -a, b, (T)9.5); E(min, a, b); E(max, a, b)
E(max, E(max, a, b), c); E(min, E(min, a, b), c); E(min, E(max, a, b), c); E(max, E(min, a, b), c)
CLAMPED(a, 0, 1); CLAMPED(a * b, 0, 1); CLAMPED(a, -2, 4); E(floor, a); E(ceil, a); E(trunc, a)
E(roundeven, a); E(round, a); E(copysign, a, b == b ? b : 1)
__builtin_sqrt((f64)a); __builtin_sqrtf(a)
a < b ? b : c; a >= b ? -b : c; !(a > b); a != a || a > b; a == b; a != c; a < b || a > b
__builtin_isinf(a) != 0; __builtin_isnormal(a); __builtin_isfinite(a); __builtin_isunordered(a, b)
(f16)(f32)a; (f32)a; (f64)a + (f64)b; (i32)CLAMPED(a, -60000, 60000); (u32)CLAMPED(a, 0, 60000)
(i64)CLAMPED(a, -60000, 60000); (i16)CLAMPED(a, -30000, 30000); (i8)CLAMPED(a, -128, 127)
__builtin_ldexpf(a, 5); __builtin_fmaf((f16)(f32)a, (f16)(f32)b, (f32)c)
"""

PACKED_INTEGER = """
a + b; a - b; a * b; a * b + c; a.yx + b; a << (b & 15); a >> (b & 15); a + 1000; a - 3
E(min, a, b); E(max, a, b.yx); E(add_sat, a, b); E(sub_sat, a, b); T{a.x, b.y}; T{a.y, b.x}
T{a.y, b.y}; a < b ? b : c
"""

PACKED_FLOAT = """
a + b; a - b; a * b; a.yx * b.xx; -a * b.yy; a * 2; a + 100; a * T{1, 3}; E(fma, a, b, c)
E(fma, a.yx, -b, c.xx); E(min, a, b); E(max, a, b); T{a.y, b.x}; T{a.x + b.y, a.y * b.x}; a / b
"""

# These come from ROCm's device library, so they agree with the host's only to a few last places.
LIBRARY = "exp(a); log(a); tanh(a); erf(a); pow(a, b); exp2(a); log1p(a); expm1(a)"


def split(text):
    return [each.strip() for line in text.splitlines() for each in line.split(";") if each.strip()]
