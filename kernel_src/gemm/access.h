// How a kernel loads an operand.
#pragma once

namespace ckjit::gemm {

enum Access {
  kAligned,    // In vectors. Lines are contiguous, and start on multiples of 16 bytes.
  kUnaligned,  // In vectors, each shifted out of two aligned ones. Lines are contiguous.
  kAnyStrides  // Element by element.
};

}  // namespace ckjit::gemm
