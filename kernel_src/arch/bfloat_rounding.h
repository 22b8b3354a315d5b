// float to bfloat16, to nearest even, for chips without the instruction.
#pragma once

namespace ckjit {

CKJIT_INLINE u16 float_to_bfloat(float value) {
  const u32 bits = bit_cast<u32>(value);
  const u32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  return value != value ? 0x7fc0 : rounded >> 16;
}

}  // namespace ckjit
