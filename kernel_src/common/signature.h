// Has the compiler write a kernel's parameter types into its code object, so that arguments are
// checked and packed without parsing C++. ckjit/jit/signature.py reads the table.
#pragma once

#include "common/numeric.h"

namespace ckjit::signature {

// NumPy's kind letters, others for the types that it lacks, and 'V' for anything else.
template <class Type> inline constexpr char kKind = 'V';
template <> inline constexpr char kKind<bool> = 'b';
template <> inline constexpr char kKind<char> = 'i';
template <> inline constexpr char kKind<signed char> = 'i';
template <> inline constexpr char kKind<short> = 'i';
template <> inline constexpr char kKind<int> = 'i';
template <> inline constexpr char kKind<long> = 'i';
template <> inline constexpr char kKind<long long> = 'i';
template <> inline constexpr char kKind<unsigned char> = 'u';
template <> inline constexpr char kKind<unsigned short> = 'u';
template <> inline constexpr char kKind<unsigned> = 'u';
template <> inline constexpr char kKind<unsigned long> = 'u';
template <> inline constexpr char kKind<unsigned long long> = 'u';
template <> inline constexpr char kKind<float> = 'f';
template <> inline constexpr char kKind<double> = 'f';
template <> inline constexpr char kKind<f16> = 'f';
template <> inline constexpr char kKind<bf16> = 'B';
template <> inline constexpr char kKind<i4> = 'N';
template <> inline constexpr char kKind<e4m3fn> = '4';
template <> inline constexpr char kKind<e5m2> = '5';
template <> inline constexpr char kKind<e4m3fnuz> = '6';
template <> inline constexpr char kKind<e5m2fnuz> = '7';

template <class Type> inline constexpr u32 kSize = sizeof(Type);
template <> inline constexpr u32 kSize<void> = 0;

// For a pointer, kind and size describe what it points to.
struct Parameter {
  char passing, kind;
  u16 alignment;
  u32 size;
};

template <class Type>
inline constexpr Parameter kParameter = {'v', kKind<Type>, alignof(Type), kSize<Type>};
template <class Type>
inline constexpr Parameter kParameter<Type*> = {'w', kKind<Type>, 8, kSize<Type>};
template <class Type>
inline constexpr Parameter kParameter<const Type*> = {'r', kKind<Type>, 8, kSize<Type>};

template <int kCount> struct Table {
  u64 marker[2];
  u64 count;
  Parameter parameters[kCount + 1];
};

template <class Function> struct Of;
template <class... Types> struct Of<void(Types...)> {
  using Type = Table<sizeof...(Types)>;
  // The marker spells "ckjit parameters".
  static constexpr Type kTable = {
      {0x61702074696a6b63, 0x73726574656d6172}, sizeof...(Types), {kParameter<Types>...}};
};

}  // namespace ckjit::signature

#define CKJIT_SIGNATURE(kernel)                                                                   \
  extern "C" {                                                                                    \
  __attribute__((used)) __device__ ckjit::signature::Of<decltype(kernel)>::Type ckjit_signature = \
      ckjit::signature::Of<decltype(kernel)>::kTable;                                             \
  }
