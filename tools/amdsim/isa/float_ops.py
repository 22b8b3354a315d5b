"""Floating-point operations: the vector ones, and the scalar ones of gfx115x and gfx12."""

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from amdsim.isa import numerics as num
from amdsim.isa.table import define
from amdsim.memory import Array

Function = Callable[..., Any]

RELATIONS: dict[str, Function] = {
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "u": lambda a, b: np.isnan(a) | np.isnan(b),
    "nlt": lambda a, b: ~(a < b),
    "nle": lambda a, b: ~(a <= b),
    "ngt": lambda a, b: ~(a > b),
    "nge": lambda a, b: ~(a >= b),
    "neq": operator.ne,
    "nlg": lambda a, b: ~((a < b) | (a > b)),
}
EXACT_UNARY: dict[str, Function] = {
    "trunc": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
    "rndne": np.rint,
    "fract": num.fraction,
    "frexp_mant": lambda a: np.frexp(a)[0],
}
TRANSCENDENTAL: dict[str, Function] = {
    "rcp": lambda a: 1 / a,
    "rcp_iflag": lambda a: 1 / a,
    "sqrt": np.sqrt,
    "rsq": lambda a: 1 / np.sqrt(a),
    "exp": np.exp2,
    "log": np.log2,
    "sin": lambda turns: np.sin(2 * np.pi * turns),
    "cos": lambda turns: np.cos(2 * np.pi * turns),
}
BINARY: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "subrev": lambda a, b: b - a,
    "mul": np.multiply,
    "min": num.min_number,
    "max": num.max_number,
    "min_num": num.min_number,
    "max_num": num.max_number,
    "minimum": num.minimum,
    "maximum": num.maximum,
}
# Each of these applies its first operation to the first two sources, then its second.
CHAINED = {
    "min3 min3_num": ("min", "min"),
    "max3 max3_num": ("max", "max"),
    "minmax minmax_num": ("min", "max"),
    "maxmin maxmin_num": ("max", "min"),
    "minimum3": ("minimum", "minimum"),
    "maximum3": ("maximum", "maximum"),
    "minimummaximum": ("minimum", "maximum"),
    "maximumminimum": ("maximum", "minimum"),
}


def _flush(value: Array) -> Array:
    return np.where(np.abs(value) < np.finfo(np.float32).smallest_normal, value * 0, value)


def _transcendental(function: Function, type_name: str) -> Function:
    if type_name == "f32":
        # This unit has no 32-bit denormals, whatever the mode; the compiler scales around them.
        return lambda a: _flush(function(_flush(a).astype(np.float64)).astype(np.float32))
    return lambda a: function(a.astype(np.float64))


def _chained(first: Function, second: Function) -> Function:
    return lambda a, b, c: second(first(a, b), c)


def _dot2(dtype: Any) -> Function:
    def dot(a: Array, b: Array, c: Array) -> Any:
        a_parts, b_parts = (num.unpack(value, dtype).astype(np.float64) for value in (a, b))
        return (a_parts * b_parts).sum(axis=-1) + c

    return dot


def _define_for_type(t: str) -> None:
    one, two, three = f"{t} = {t}", f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
    classes, exponent = ("u16", "i16") if t == "f16" else ("u32", "i32")
    for name, relation in RELATIONS.items():
        define(f"v_cmp_{name}_{t}", f"mask = {t} {t}", relation)
        define(f"v_cmpx_{name}_{t}", f"mask@exec = {t} {t}", relation)
        define(f"s_cmp_{name}_{t}", f"u32@scc = {t} {t}", relation)
    define(f"v_cmp_class_{t}", f"mask = {t} {classes}", num.is_in_class)
    define(f"v_cmpx_class_{t}", f"mask@exec = {t} {classes}", num.is_in_class)
    for name, function in EXACT_UNARY.items():
        define(f"v_{name}_{t} s_{name}_{t}", one, function)
    for name, function in TRANSCENDENTAL.items():
        define(f"v_{name}_{t} v_s_{name}_{t}", one, _transcendental(function, t))
    for name, function in BINARY.items():
        define(f"v_{name}_{t} s_{name}_{t}", two, function)
    for names, (first, second) in CHAINED.items():
        opcodes = " ".join(f"v_{name}_{t}" for name in names.split())
        define(opcodes, three, _chained(BINARY[first], BINARY[second]))
    define(f"v_med3_{t} v_med3_num_{t}", three, num.median)
    define(f"v_ldexp_{t}", f"{t} = {t} {exponent}", np.ldexp)
    define(f"v_frexp_exp_{exponent}_{t}", f"{exponent} = {t}", lambda a: np.frexp(a)[1])

    fma = num.fma_double if t == "f64" else num.fma
    define(f"v_fma_{t} v_fmaak_{t} v_fmamk_{t} s_fmaak_{t} s_fmamk_{t}", three, fma)
    define(f"v_fmac_{t} s_fmac_{t}", f"{t} = {t} {t} {t}@0", fma)
    define(f"v_mad_{t} v_madak_{t} v_madmk_{t} v_mad_legacy_{t}", three, lambda a, b, c: a * b + c)
    define(f"v_mac_{t}", f"{t} = {t} {t} {t}@0", lambda a, b, c: a * b + c)

    # The compiler's division sequence is correctly rounded and its last step sees both original
    # operands, so that step simply divides, and the earlier ones need not scale.
    define(f"v_div_scale_{t}", f"{t} mask = {t} {t} {t}", lambda a, b, c: (a, np.False_))
    define(f"v_div_fmas_{t}", three, fma)
    define(f"v_div_fixup_{t}", three, lambda quotient, divisor, dividend: dividend / divisor)


def _define_integer_conversions(integer: str, dtype: type[np.integer[Any]], t: str) -> None:
    define(f"v_cvt_{t}_{integer} s_cvt_{t}_{integer}", f"{t} = {integer}", num.identity)
    define(
        f"v_cvt_{integer}_{t} s_cvt_{integer}_{t}",
        f"{integer} = {t}",
        lambda a: num.to_integer(a, dtype),
    )


def _define_byte_conversion(byte: int) -> None:
    define(f"v_cvt_f32_ubyte{byte}", "f32 = u32", lambda a: a >> 8 * byte & 0xFF)


for _type in ("f16", "f32", "f64"):
    _define_for_type(_type)
for _type in ("f32", "f64"):
    _define_integer_conversions("i32", np.int32, _type)
    _define_integer_conversions("u32", np.uint32, _type)
_define_integer_conversions("i16", np.int16, "f16")
_define_integer_conversions("u16", np.uint16, "f16")
for _byte in range(4):
    _define_byte_conversion(_byte)

define("v_cvt_f16_f32 s_cvt_f16_f32", "f16 = f32", num.identity)
define("v_cvt_f32_f16 s_cvt_f32_f16", "f32 = f16", num.identity)
define("s_cvt_hi_f32_f16", "f32 = u32", lambda a: num.unpack(a, np.float16)[..., 1])
define("v_cvt_f32_f64", "f32 = f64", num.identity)
define("v_cvt_f64_f32", "f64 = f32", num.identity)
define("v_cvt_f32_bf16", "u32 = u16", lambda a: a.astype(np.uint32) << 16)
define(
    "v_cvt_flr_i32_f32 v_cvt_floor_i32_f32",
    "i32 = f32",
    lambda a: num.to_integer(np.floor(a), np.int32),
)
define("v_pack_b32_f16", "u32 = f16 f16", num.pack)
define(
    "v_cvt_pk_f16_f32",
    "u32 = f32 f32",
    lambda a, b: num.pack(a.astype(np.float16), b.astype(np.float16)),
)
define(
    "v_cvt_pk_bf16_f32",
    "u32 = f32 f32",
    lambda a, b: num.pack(num.to_bfloat16(a), num.to_bfloat16(b)),
)
define(
    "v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32 s_cvt_pk_rtz_f16_f32",
    "u32 = f32 f32",
    lambda a, b: num.pack(num.to_half_toward_zero(a), num.to_half_toward_zero(b)),
)
define(
    "v_mul_legacy_f32 v_mul_dx9_zero_f32",
    "f32 = f32 f32",
    lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
)
for _name, _dtype in (("f16", np.float16), ("bf16", ml_dtypes.bfloat16)):
    define(f"v_dot2_f32_{_name}", "f32 = u32 u32 f32", _dot2(_dtype))
    define(f"v_dot2c_f32_{_name} v_dot2acc_f32_{_name}", "f32 = u32 u32 f32@0", _dot2(_dtype))
