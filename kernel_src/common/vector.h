// Up to 16 bytes of elements that move in one load or store.
#pragma once

#include "common/numeric.h"

namespace ckjit {

template <int kBytes> using Bits =
    Choose<kBytes == 16, Bits128,
           Choose<kBytes == 8, Bits64, Choose<kBytes == 4, u32, Choose<kBytes == 2, u16, u8>>>>;

template <class Element> inline constexpr int kVectorWidth = 16 / sizeof(Element);

template <class Element, int kCount> struct Array {
  Element values[kCount];
  CKJIT_INLINE Element& operator[](int index) { return values[index]; }
  CKJIT_INLINE const Element& operator[](int index) const { return values[index]; }
};

// Holds raw bits, since compilers split a struct of 16-bit members into a register for each.
template <class Element, int kCount> struct Vector {
  using Storage = Bits<kCount * sizeof(Element)>;
  static_assert(sizeof(Storage) == kCount * sizeof(Element), "a vector has 1, 2, 4, 8 or 16 bytes");
  Storage bits;

  static CKJIT_INLINE Vector load(const void* from) { return {*static_cast<const Storage*>(from)}; }
  static CKJIT_INLINE Vector stream(const void* from) {
    return {load_once(static_cast<const Storage*>(from))};
  }
  static CKJIT_INLINE Vector pack(const Array<Element, kCount>& elements) {
    return {bit_cast<Storage>(elements)};
  }

  CKJIT_INLINE void store(void* to) const { *static_cast<Storage*>(to) = bits; }
  CKJIT_INLINE Array<Element, kCount> unpack() const {
    return bit_cast<Array<Element, kCount>>(bits);
  }
};

}  // namespace ckjit
