// Elements that move in one load or store, or in several of 16 bytes.
#pragma once

#include "common/numeric.h"

namespace ckjit {

template <class Element, int kCount> struct Array {
  Element values[kCount];
  CKJIT_INLINE Element& operator[](int index) { return values[index]; }
  CKJIT_INLINE const Element& operator[](int index) const { return values[index]; }
};

// The array of element(0), element(1), ...
template <int kCount, class Function> CKJIT_INLINE auto array_of(Function element) {
  Array<decltype(element(0)), kCount> array;
  CKJIT_UNROLL
  for (int i = 0; i < kCount; ++i) array[i] = element(i);
  return array;
}

// Merges term(kFirst), term(kFirst + 1), ... as a tree, whose chains are short.
template <int kCount, int kFirst = 0, class Term, class Merge>
CKJIT_INLINE auto fold(Term term, Merge merge) {
  if constexpr (kCount == 1) return term(kFirst);
  else {
    return merge(fold<kCount / 2, kFirst>(term, merge),
                 fold<kCount - kCount / 2, kFirst + kCount / 2>(term, merge));
  }
}

template <int kBytes> using Word =
    Choose<kBytes == 16, Bits128,
           Choose<kBytes == 8, Bits64, Choose<kBytes == 4, u32, Choose<kBytes == 2, u16, u8>>>>;
template <int kBytes> using Bits =
    Choose<(kBytes > 16), Array<Bits128, kMax<kBytes / 16, 1>>, Word<kBytes>>;

template <class Element> inline constexpr int kVectorWidth = 16 / sizeof(Element);

// Holds raw bits, since compilers split a struct of 16-bit members into a register for each.
template <class Element, int kCount> struct Vector {
  using Storage = Bits<kCount * sizeof(Element)>;
  static_assert(sizeof(Storage) == kCount * sizeof(Element), "a vector fills its words");
  Storage bits;

  static CKJIT_INLINE Vector load(const void* from) { return {*static_cast<const Storage*>(from)}; }
  static CKJIT_INLINE Vector stream(const void* from) {
    return {load_once(static_cast<const Storage*>(from))};
  }
  static CKJIT_INLINE Vector pack(const Array<Element, kCount>& elements) {
    return {bit_cast<Storage>(elements)};
  }

  CKJIT_INLINE void store(void* to) const { *static_cast<Storage*>(to) = bits; }
  CKJIT_INLINE void stream_to(void* to) const { store_once(static_cast<Storage*>(to), bits); }
  CKJIT_INLINE Array<Element, kCount> unpack() const {
    if constexpr (kSame<Element, bool>) {
      const auto bytes = bit_cast<Array<u8, kCount>>(bits);
      return array_of<kCount>([&](int i) { return bytes[i] != 0; });
    } else {
      return bit_cast<Array<Element, kCount>>(bits);
    }
  }
};

// To NumPy and PyTorch any byte but 0 is true, while C++ takes a bool in memory to be 0 or 1.
template <class Element> CKJIT_INLINE Element load_element(const Element* from) {
  if constexpr (kSame<Element, bool>) return Vector<bool, 1>::load(from).unpack()[0];
  else return *from;
}

}  // namespace ckjit
