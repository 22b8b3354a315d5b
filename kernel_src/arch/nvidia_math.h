// The overloads of <cmath> that NVRTC lacks: for integers, and for two types.
#pragma once

#define CKJIT_OF_AN_INTEGER(name)                                                                 \
  template <class Number> CKJIT_INLINE ckjit::OnlyIf<Number(1) / 2 == 0, double> name(Number x) { \
    return name(double(x));                                                                       \
  }
CKJIT_OF_AN_INTEGER(sqrt)
CKJIT_OF_AN_INTEGER(rsqrt)
CKJIT_OF_AN_INTEGER(cbrt)
CKJIT_OF_AN_INTEGER(exp)
CKJIT_OF_AN_INTEGER(exp2)
CKJIT_OF_AN_INTEGER(expm1)
CKJIT_OF_AN_INTEGER(log)
CKJIT_OF_AN_INTEGER(log2)
CKJIT_OF_AN_INTEGER(log10)
CKJIT_OF_AN_INTEGER(log1p)
CKJIT_OF_AN_INTEGER(sin)
CKJIT_OF_AN_INTEGER(cos)
CKJIT_OF_AN_INTEGER(tan)
CKJIT_OF_AN_INTEGER(atan)
CKJIT_OF_AN_INTEGER(tanh)
CKJIT_OF_AN_INTEGER(erf)
CKJIT_OF_AN_INTEGER(fabs)

CKJIT_OF_MIXED_TYPES(pow)
CKJIT_OF_MIXED_TYPES(fmax)
CKJIT_OF_MIXED_TYPES(fmin)
CKJIT_OF_MIXED_TYPES(fmod)
CKJIT_OF_MIXED_TYPES(fdim)
CKJIT_OF_MIXED_TYPES(atan2)
CKJIT_OF_MIXED_TYPES(hypot)
CKJIT_OF_MIXED_TYPES(copysign)
