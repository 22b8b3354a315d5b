// Work that may be more blocks than a grid can have.
#pragma once

#include "common/types.h"

namespace ckjit {

// Calls turn(first) for each of this block's pieces of `total`. Only a grid that is too small asks
// for kRepeats: out of a loop, compilers hoist values until the registers run out.
template <bool kRepeats, class Count, class Turn>
CKJIT_INLINE void for_each_piece(Count total, Count piece, Turn turn) {
  Count first = blockIdx.x * piece;
  do {
    turn(first);
    first += gridDim.x * piece;
  } while (kRepeats && first < total);
}

}  // namespace ckjit
