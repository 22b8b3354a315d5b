"""Scalar integer operations. The scalar float ones are defined beside their vector namesakes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from amdsim.isa import numerics as num
from amdsim.isa.numerics import carry, wide
from amdsim.isa.table import define
from amdsim.memory import Array

Function = Callable[..., Any]

LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "andn1": lambda a, b: ~a & b,
    "orn1": lambda a, b: ~a | b,
    "and_not1": lambda a, b: a & ~b,
    "or_not1": lambda a, b: a | ~b,
    "and_not0": lambda a, b: ~a & b,
    "or_not0": lambda a, b: ~a | b,
}
RELATIONS: dict[str, Function] = {
    "eq": operator.eq,
    "lg": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _flagging_nonzero(opcodes: str, signature: str, function: Function) -> None:
    def with_flag(*values: Array) -> tuple[Array, Array]:
        result = function(*values)
        return result, result != 0

    define(opcodes, signature.replace("=", "u32@scc ="), with_flag)


def _saving_exec(function: Function) -> Function:
    def save_exec(source: Array, old: Array) -> tuple[Array, Array, Array]:
        new = function(source, old)
        return old, new, new != 0

    return save_exec


def _overflow(exact: Array) -> tuple[Array, Array]:
    return exact, exact != exact.astype(np.int32)


def _bit_field(value: Array, field: Array) -> Any:
    return num.low_bits(num.shift_right(value, field), field >> 16 & 0x7F)


def _define_for_width(size: int) -> None:
    u, i, b = f"u{size}", f"i{size}", f"b{size}"
    one = np.ones((), f"u{size // 8}")
    define(f"s_mov_{b}", f"{u} = {u}", num.identity)
    define(f"s_cmov_{b}", f"{u} = {u} {u}@0 u32@scc", lambda a, old, scc: np.where(scc, a, old))
    define(f"s_cselect_{b}", f"{u} = {u} {u} u32@scc", lambda a, b, scc: np.where(scc, a, b))
    for name, function in LOGIC.items():
        _flagging_nonzero(f"s_{name}_{b}", f"{u} = {u} {u}", function)
        signature = f"{u} {u}@exec u32@scc = {u} {u}@exec"
        define(f"s_{name}_saveexec_{b}", signature, _saving_exec(function))
    _flagging_nonzero(f"s_not_{b}", f"{u} = {u}", operator.invert)
    _flagging_nonzero(f"s_lshl_{b}", f"{u} = {u} u32", num.shift_left)
    _flagging_nonzero(f"s_lshr_{b}", f"{u} = {u} u32", num.shift_right)
    _flagging_nonzero(f"s_ashr_{i}", f"{i} = {i} u32", num.shift_right)
    _flagging_nonzero(f"s_bfe_{u}", f"{u} = {u} u32", _bit_field)
    _flagging_nonzero(f"s_bfe_{i}", f"{i} = {i} u32", _bit_field)
    _flagging_nonzero(f"s_bcnt1_i32_{b}", f"u32 = {u}", np.bitwise_count)
    _flagging_nonzero(f"s_bcnt0_i32_{b}", f"u32 = {u}", lambda a: np.bitwise_count(~a))
    define(f"s_ff1_i32_{b} s_ctz_i32_{b}", f"i32 = {u}", num.trailing_zeros)
    define(f"s_flbit_i32_{b} s_clz_i32_{u}", f"i32 = {u}", num.leading_zeros)
    define(f"s_brev_{b}", f"{u} = {u}", num.reverse_bits)
    define(
        f"s_bfm_{b}",
        f"{u} = u32 u32",
        lambda count, offset: num.shift_left(num.shift_left(one, count) - one, offset),
    )
    define(f"s_bitset0_{b}", f"{u} = u32 {u}@0", lambda bit, old: old & ~num.shift_left(one, bit))
    define(f"s_bitset1_{b}", f"{u} = u32 {u}@0", lambda bit, old: old | num.shift_left(one, bit))
    define(f"s_bitcmp0_{b}", f"u32@scc = {u} u32", lambda a, bit: ~num.shift_right(a, bit) & 1)
    define(f"s_bitcmp1_{b}", f"u32@scc = {u} u32", lambda a, bit: num.shift_right(a, bit) & 1)


def _define_shift_add(shift: int) -> None:
    define(
        f"s_lshl{shift}_add_u32",
        "u32 u32@scc = u32 u32",
        lambda a, b: carry((wide(a) << shift) + b),
    )


_define_for_width(32)
_define_for_width(64)
for _shift in (1, 2, 3, 4):
    _define_shift_add(_shift)

for _name, _relation in RELATIONS.items():
    for _type in ("u32", "i32", "u64"):
        define(f"s_cmp_{_name}_{_type}", f"u32@scc = {_type} {_type}", _relation)
    define(f"s_cmpk_{_name}_u32", "u32@scc = u32 u16", _relation)
    define(f"s_cmpk_{_name}_i32", "u32@scc = i32 i16", _relation)

define("s_add_u32 s_add_co_u32", "u32 u32@scc = u32 u32", lambda a, b: carry(wide(a) + b))
define("s_sub_u32 s_sub_co_u32", "u32 u32@scc = u32 u32", lambda a, b: (a - b, a < b))
define("s_add_i32 s_add_co_i32", "i32 u32@scc = i32 i32", lambda a, b: _overflow(wide(a) + b))
define("s_sub_i32 s_sub_co_i32", "i32 u32@scc = i32 i32", lambda a, b: _overflow(wide(a) - b))
define(
    "s_addc_u32 s_add_co_ci_u32",
    "u32 u32@scc = u32 u32 u32@scc",
    lambda a, b, scc: carry(wide(a) + b + scc),
)
define(
    "s_subb_u32 s_sub_co_ci_u32",
    "u32 u32@scc = u32 u32 u32@scc",
    lambda a, b, borrow: carry(wide(a) - b - borrow),
)
define("s_add_nc_u64", "u64 = u64 u64", np.add)
define("s_sub_nc_u64", "u64 = u64 u64", np.subtract)
define("s_mul_i32", "i32 = i32 i32", np.multiply)
define("s_mul_u64", "u64 = u64 u64", np.multiply)
define("s_mul_hi_u32", "u32 = u32 u32", num.multiply_high)
define("s_mul_hi_i32", "i32 = i32 i32", num.multiply_high)
for _type in ("u32", "i32"):
    _signature = f"{_type} u32@scc = {_type} {_type}"
    define(f"s_min_{_type}", _signature, lambda a, b: (np.minimum(a, b), a < b))
    define(f"s_max_{_type}", _signature, lambda a, b: (np.maximum(a, b), a > b))
_flagging_nonzero("s_abs_i32", "i32 = i32", np.abs)
_flagging_nonzero("s_absdiff_i32", "i32 = i32 i32", lambda a, b: np.abs(a - b))

define("s_movk_i32 s_sext_i32_i16", "i32 = i16", num.identity)
define("s_sext_i32_i8", "i32 = i8", num.identity)
define("s_cmovk_i32", "i32 = i16 i32@0 u32@scc", lambda a, old, scc: np.where(scc, a, old))
define("s_addk_i32 s_addk_co_i32", "i32 u32@scc = i16 i32@0", lambda a, b: _overflow(wide(a) + b))
define("s_mulk_i32", "i32 = i16 i32@0", np.multiply)
define("s_flbit_i32 s_cls_i32", "i32 = i32", num.leading_sign_bits)
define("s_flbit_i32_i64 s_cls_i32_i64", "i32 = i64", num.leading_sign_bits)
define("s_pack_ll_b32_b16", "u32 = u32 u32", lambda a, b: a & 0xFFFF | b << 16)
define("s_pack_lh_b32_b16", "u32 = u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000)
define("s_pack_hl_b32_b16", "u32 = u32 u32", lambda a, b: a >> 16 | b << 16)
define("s_pack_hh_b32_b16", "u32 = u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000)
