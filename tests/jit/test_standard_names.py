"""What people write in a kernel or an expression compiles on every platform, to the same value."""

import math
import sys

import numpy as np
import pytest

import ckjit
from tests.support import FP32, require_compiler

F32 = np.finfo(FP32)
# In y = 2.5f, d = -1.25 and i = 3, and the bf16 h = 1.5.
VALUES = {
    "INFINITY": math.inf,
    "-HUGE_VALF": -math.inf,
    "HUGE_VAL": math.inf,
    "NAN": math.nan,
    **{"FLT_MAX": F32.max, "FLT_MIN": F32.tiny, "FLT_EPSILON": F32.eps},
    **{f"DBL_{it.upper()}": getattr(sys.float_info, it) for it in ("max", "min", "epsilon")},
    **{"INT_MAX": 2**31 - 1, "INT_MIN": -(2**31), "UINT_MAX": 2**32 - 1},
    **{"M_PI": math.pi, "M_E": math.e, "M_SQRT2": 2**0.5, "M_SQRT1_2": 0.5**0.5},
    **{"M_LN2": math.log(2), "M_LN10": math.log(10), "M_LOG2E": math.log2(math.e)},
    "M_2_SQRTPI": 2 / math.pi**0.5,
    **{f"int{bits}_t(-i) * int(sizeof(int{bits}_t))": -3 * bits // 8 for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t(-i)": 2**bits - 3 for bits in (8, 16, 32, 64)},
    "sizeof(size_t) + sizeof(ptrdiff_t) + sizeof(intptr_t) + sizeof(uintptr_t) + sizeof(uint)": 36,
    **{"max(y, 0)": 2.5, "max(0, y)": 2.5, "min(y, 6)": 2.5, "min(d, y)": -1.25, "max(h, 0)": 1.5},
    **{"max(i, int64_t(1) << 40)": 2**40, "max(NAN, y)": 2.5, "min(y, NAN)": 2.5},
    **{"fmax(y, d)": 2.5, "pow(y, 2.0)": 6.25, "copysign(y, -1)": -2.5, "sqrt(i + 1)": 2},
    **{"rsqrt(y + 1.5f)": 0.5, "__expf(y - y)": 1, "__saturatef(y)": 1, "__fdividef(y, 2)": 1.25},
    **{"__int_as_float(__float_as_int(y))": 2.5, "__popc(i) + __clz(i)": 32},
    **{"h += y": 4, "h -= i": -1.5, "h *= h": 2.25, "h /= 0.5": 3},
}
SOURCE = "__global__ void names(double* out, float y, double d, int i) {{{}}}".format(
    "".join(f"{{ ckjit::bf16 h = 1.5f; *out++ = ({text}); }}\n" for text in VALUES)
)
# What had to be written while a compiler lacked them.
OWN_DECLARATIONS = """
    typedef unsigned long uint16_t;
    using int8_t = signed char;
    constexpr float FLT_MAX = 1e38f;
    #define INT_MAX 7
    __global__ void own(float* out) {
      const float max = 1;
      *out = sizeof(uint16_t) + FLT_MAX + INT_MAX + UINT_MAX + max;
    }
"""


@pytest.mark.two_cards
def test_f16_the_usual_names_have_their_values(device):
    found = np.empty(len(VALUES))
    ckjit.Template(SOURCE).specialize().launch(1, 1, found, 2.5, -1.25, 3)
    for (text, exact), value in zip(VALUES.items(), found, strict=True):
        np.testing.assert_allclose(value, float(exact), 1e-15, err_msg=text)


@pytest.mark.parametrize("arch", ["cpu", "gfx942", "sm_90"])
def test_f16_they_compile_and_give_way_to_a_templates_own(arch):
    require_compiler(arch)
    assert ckjit.Template(SOURCE).specialize().compile(arch).code
    assert ckjit.Template(OWN_DECLARATIONS, flags=["-DUINT_MAX=1"]).specialize().compile(arch).code


@pytest.mark.two_cards
def test_f16_in_an_expression(device):
    x = np.array([[-1, 1]], FP32)
    found = ckjit.layernorm(x, eps=0, epilogue="y < 0 ? -INFINITY : max(y, 0) + uint32_t(1)")
    np.testing.assert_array_equal(found, [[-np.inf, 2]])
