// A vector at any element's address, as the two aligned vectors that it lies in.
#pragma once

#include "common/vector.h"

namespace ckjit {

CKJIT_INLINE u32 misalignment(const void* address) { return u64(address) % 16; }

template <class Element> struct Straddling {
  using Aligned = Vector<Element, kVectorWidth<Element>>;
  Bits128 low, high;

  // The vector starts `offset` bytes after an aligned address. Only its first `count` elements, at
  // least one, need exist: each of the two loads holds one of them, and so cannot leave their page.
  static CKJIT_INLINE Straddling load(const void* aligned, u32 offset, int count) {
    const auto around = [&](u32 byte) {
      return Aligned::load(static_cast<const char*>(aligned) + byte / 16 * 16).bits;
    };
    return {around(offset), around(offset + (count - 1) * u32(sizeof(Element)))};
  }

  // Only `first` % 16 counts. Registers cannot be indexed, so the words move by two and then by
  // one.
  CKJIT_INLINE Aligned from_byte(u32 first) const {
    const auto words = bit_cast<Array<u32, 8>>(*this);
    const auto by_two = array_of<6>([&](int i) { return pick(first & 8, words[i + 2], words[i]); });
    const auto by_one =
        array_of<5>([&](int i) { return pick(first & 4, by_two[i + 1], by_two[i]); });
    const u32 bits = sizeof(Element) < 4 ? first % 4 * 8 : 0;
    return bit_cast<Aligned>(
        array_of<4>([&](int i) { return funnel_shift(by_one[i], by_one[i + 1], bits); }));
  }

 private:
  static CKJIT_INLINE u32 pick(bool first, u32 a, u32 b) { return first ? a : b; }
};

// The first `count` elements, which may be none or more than all, and then zeros.
template <class Element, int kCount>
CKJIT_INLINE Vector<Element, kCount> cut_off(const Vector<Element, kCount>& vector, int count) {
  constexpr int kWords = sizeof(vector) / 4;
  const auto words = bit_cast<Array<u32, kWords>>(vector);
  return bit_cast<Vector<Element, kCount>>(array_of<kWords>([&](int i) {
    const int bytes = count * int(sizeof(Element)) - 4 * i;
    return bytes >= 4 ? words[i] : bytes > 0 ? words[i] & (1u << 8 * bytes) - 1 : 0;
  }));
}

}  // namespace ckjit
