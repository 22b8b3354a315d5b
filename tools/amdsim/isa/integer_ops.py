"""Vector operations on integers and bits."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from amdsim.isa import numerics as num
from amdsim.isa.numerics import carry, low_24, wide
from amdsim.isa.table import define
from amdsim.memory import Array

RELATIONS: dict[str, Callable[..., Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _multiply_add_64(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    product = np.multiply(a, b, dtype=c.dtype)
    total = product + c
    if c.dtype.kind == "u":
        return total, total < c
    return total, (product ^ total) & (c ^ total) < 0


def _median(a: Array, b: Array, c: Array) -> Any:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def _bit_field(value: Array, offset: Array, count: Array) -> Any:
    return num.low_bits(num.shift_right(value, offset), count & 31)


def dot_product(a_type: Any, b_type: Any) -> Callable[..., Any]:
    def dot(a: Array, b: Array, c: Array) -> Any:
        a_parts = num.unpack(a.astype(np.uint32), a_type)
        b_parts = num.unpack(b.astype(np.uint32), b_type)
        return (wide(a_parts) * b_parts).sum(axis=-1) + c

    return dot


def _define_ordering(t: str) -> None:
    two, three = f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
    define(f"v_min_{t}", two, np.minimum)
    define(f"v_max_{t}", two, np.maximum)
    define(f"v_min3_{t}", three, lambda a, b, c: np.minimum(np.minimum(a, b), c))
    define(f"v_max3_{t}", three, lambda a, b, c: np.maximum(np.maximum(a, b), c))
    define(f"v_minmax_{t}", three, lambda a, b, c: np.maximum(np.minimum(a, b), c))
    define(f"v_maxmin_{t}", three, lambda a, b, c: np.minimum(np.maximum(a, b), c))
    define(f"v_med3_{t}", three, _median)


def _define_bitwise(size: int) -> None:
    u, i, b = f"u{size}", f"i{size}", f"b{size}"
    amount = "u16" if size == 16 else "u32"
    define(f"v_mov_{b}", f"{u} = {u}", num.identity)
    define(f"v_lshlrev_{b}", f"{u} = {amount} {u}", lambda n, a: num.shift_left(a, n))
    define(f"v_lshrrev_{b}", f"{u} = {amount} {u}", lambda n, a: num.shift_right(a, n))
    define(f"v_ashrrev_{i}", f"{i} = {amount} {i}", lambda n, a: num.shift_right(a, n))
    if size == 64:
        return
    define(f"v_not_{b}", f"{u} = {u}", operator.invert)
    define(f"v_and_{b}", f"{u} = {u} {u}", operator.and_)
    define(f"v_or_{b}", f"{u} = {u} {u}", operator.or_)
    define(f"v_xor_{b}", f"{u} = {u} {u}", operator.xor)
    define(f"v_cndmask_{b}", f"{u} = {u} {u} mask", lambda a, b, chosen: np.where(chosen, b, a))
    define(f"v_swap_{b}", f"{u} {u} = {u}@0 {u}@1", lambda a, b: (b, a.copy()))


for _size in (16, 32, 64):
    _define_bitwise(_size)

for _type in ("u16", "i16", "u32", "i32", "u64", "i64"):
    for _name, _relation in RELATIONS.items():
        define(f"v_cmp_{_name}_{_type}", f"mask = {_type} {_type}", _relation)
        define(f"v_cmpx_{_name}_{_type}", f"mask@exec = {_type} {_type}", _relation)

for _type in ("u16", "i16", "u32", "i32"):
    _define_ordering(_type)
    _signature = f"{_type} = {_type} {_type}"
    define(f"v_add_{_type} v_add_nc_{_type}", _signature, np.add)
    define(f"v_sub_{_type} v_sub_nc_{_type}", _signature, np.subtract)
    define(f"v_subrev_{_type} v_subrev_nc_{_type}", _signature, lambda a, b: b - a)
    define(f"v_mul_lo_{_type}", _signature, np.multiply)

define("v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", "u32 = u32", num.identity)

define("v_add_co_u32", "u32 mask = u32 u32", lambda a, b: (a + b, a > ~b))
define("v_sub_co_u32", "u32 mask = u32 u32", lambda a, b: (a - b, a < b))
define("v_subrev_co_u32", "u32 mask = u32 u32", lambda a, b: (b - a, b < a))
WITH_CARRY = "u32 mask = u32 u32 mask"
define("v_addc_co_u32 v_add_co_ci_u32", WITH_CARRY, lambda a, b, c: carry(wide(a) + b + c))
define("v_subb_co_u32 v_sub_co_ci_u32", WITH_CARRY, lambda a, b, c: carry(wide(a) - b - c))
define("v_subbrev_co_u32 v_subrev_co_ci_u32", WITH_CARRY, lambda a, b, c: carry(wide(b) - a - c))

for _kind in "ui":
    _half, _word, _double = f"{_kind}16", f"{_kind}32", f"{_kind}64"
    _two, _three = f"{_word} = {_word} {_word}", f"{_word} = {_word} {_word} {_word}"
    define(f"v_mul_hi_{_word}", _two, num.multiply_high)
    define(f"v_mul_{_word}_{_kind}24", _two, lambda a, b: low_24(a) * low_24(b))
    define(
        f"v_mul_hi_{_word}_{_kind}24", _two, lambda a, b: num.multiply_high(low_24(a), low_24(b))
    )
    define(f"v_mad_{_word}_{_kind}24", _three, lambda a, b, c: low_24(a) * low_24(b) + c)
    define(
        f"v_mad_{_half} v_mad_legacy_{_half}",
        f"{_half} = {_half} {_half} {_half}",
        lambda a, b, c: a * b + c,
    )
    define(
        f"v_mad_{_word}_{_half}",
        f"{_word} = {_half} {_half} {_word}",
        lambda a, b, c: wide(a) * b + c,
    )
    define(
        f"v_mad_{_double}_{_word} v_mad_co_{_double}_{_word}",
        f"{_double} mask = {_word} {_word} {_double}",
        _multiply_add_64,
    )
    define(f"v_bfe_{_word}", f"{_word} = {_word} u32 u32", _bit_field)
    define(f"v_cvt_{_word}_{_half}", f"{_word} = {_half}", num.identity)
    define(f"v_dot4_{_word}_{_kind}8", _three, dot_product(f"{_kind}1", f"{_kind}1"))
    define(f"v_dot2_{_word}_{_half}", _three, dot_product(f"{_kind}2", f"{_kind}2"))
define("v_dot4_i32_iu8", "i32 = u32 u32 i32", dot_product("u1", "u1"))
define("v_dot4c_i32_i8", "i32 = i32 i32 i32@0", dot_product("i1", "i1"))
define("v_dot2c_i32_i16", "i32 = i32 i32 i32@0", dot_product("i2", "i2"))

THREE = "u32 = u32 u32 u32"
define("v_add3_u32", THREE, lambda a, b, c: a + b + c)
define("v_or3_b32", THREE, lambda a, b, c: a | b | c)
define("v_xor3_b32", THREE, lambda a, b, c: a ^ b ^ c)
define("v_and_or_b32", THREE, lambda a, b, c: a & b | c)
define("v_xad_u32", THREE, lambda a, b, c: (a ^ b) + c)
define("v_sad_u32", THREE, lambda a, b, c: np.abs(wide(a) - b) + c)
define("v_lshl_add_u32", THREE, lambda a, n, c: (a << (n & 31)) + c)
define("v_lshl_or_b32", THREE, lambda a, n, c: a << (n & 31) | c)
define("v_add_lshl_u32", THREE, lambda a, b, n: a + b << (n & 31))
define("v_bfi_b32", THREE, lambda chosen, a, b: chosen & a | ~chosen & b)
define("v_alignbit_b32", THREE, lambda a, b, n: num.concatenate(a, b) >> (n & 31))
define("v_alignbyte_b32", THREE, lambda a, b, n: num.concatenate(a, b) >> (n & 3) * 8)
define("v_perm_b32", THREE, num.permute_bytes)
define("v_lshl_add_u64", "u64 = u64 u32 u64", lambda a, n, c: (a << (n & 7)) + c)

define("v_xnor_b32", "u32 = u32 u32", lambda a, b: ~(a ^ b))
define("v_bfm_b32", "u32 = u32 u32", lambda count, offset: (1 << (count & 31)) - 1 << (offset & 31))
define("v_bcnt_u32_b32", "u32 = u32 u32", lambda a, b: np.bitwise_count(a) + b)
define("v_bfrev_b32", "u32 = u32", num.reverse_bits)
define("v_ffbh_u32 v_clz_i32_u32", "i32 = u32", num.leading_zeros)
define("v_ffbh_i32 v_cls_i32", "i32 = i32", num.leading_sign_bits)
define("v_ffbl_b32 v_ctz_i32_b32", "i32 = u32", num.trailing_zeros)


def _saturating_pack(low: int, high: int, field_bits: int) -> Callable[..., Any]:
    field = (1 << field_bits) - 1

    def pack(a: Array, b: Array, shift: Any = 0) -> Any:
        first, second = (np.clip(wide(value) >> (shift & 31), low, high) for value in (a, b))
        return first & field | (second & field) << field_bits

    return pack


define("v_cvt_pk_u16_u32", "u32 = u32 u32", _saturating_pack(0, 65535, 16))
define("v_cvt_pk_i16_i32", "u32 = i32 i32", _saturating_pack(-32768, 32767, 16))
define("v_ashr_pk_i8_i32", "u16 = i32 i32 u32", _saturating_pack(-128, 127, 8))
define("v_ashr_pk_u8_i32", "u16 = i32 i32 u32", _saturating_pack(0, 255, 8))


def by_truth_table(table: int) -> Callable[..., Any]:
    """v_bitop3: bit 4a + 2b + c of the table is the result for those three source bits."""
    rows = [row for row in range(8) if table >> row & 1]

    def evaluate(a: Array, b: Array, c: Array) -> Any:
        result = np.zeros((), a.dtype)
        for row in rows:
            term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            result = result | term
        return result

    return evaluate


define("v_bitop3_b32", THREE, by_truth_table(0))
define("v_bitop3_b16", "u16 = u16 u16 u16", by_truth_table(0))
