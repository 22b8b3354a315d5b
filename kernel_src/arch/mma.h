// One wave's multiply-accumulate of a kM x kK piece of A with a kN x kK piece of B, both read from
// shared tiles. Each implementation defines:
//
//   Operand                               the element type in shared memory
//   Sum                                   that of the result: float, double or int
//   FragmentA, FragmentB, Accumulator     a lane's part of A, of B and of the result
//   read_a(tile, row, k, lane), read_b    fetch the piece that starts at (row, k)
//   multiply(accumulator, a, b)
//   row(lane, i), column(lane, i)         where value i of an accumulator lies in the result
//   kValues, kRun                         how many values, in runs of how many adjacent columns
//   kRowsOfLane, row_of_lane(i)           how many rows they lie in, and value i in which
//   kRowLanes, kRowLaneStride             how many lanes share a row, and how far apart they are
//   as_operand(accumulators, k, lane)     columns k on of a row of accumulators, as a FragmentA;
//                                         on matrix cores, for 16-bit operands only
//   column_at(k)                          the column that such an operand has at k; B must agree
//   kInstructions, kReads                 per multiply and per fragment, for scheduling
//   kTransposesReads                      whether it also reads tiles whose lines run across k,
//   kTransposedUnit, line_of(k)           in units of how many bytes, and from which line for a k
//
// MatrixMma<Operand, kM, kN, kK> uses the chip's matrix cores, whose fp8 is one flavour, FNUZ or
// OCP. FmaMma<Sum, kM, kN, kK> runs anywhere.
#pragma once

#include "common/vector.h"
#include "arch/mma_fma.h"
#include "arch/pairs.h"

#if defined(CKJIT_NVIDIA)
#include "arch/mma_nvidia.h"
#elif defined(__gfx90a__) || defined(CKJIT_CDNA3_OR_4)
#include "arch/mma_mfma.h"
#elif defined(__GFX11__) || defined(__GFX12__)
#include "arch/mma_wmma.h"
#endif

namespace ckjit {

struct Shape {
  int m, n, k;
};

template <class Mma> inline constexpr Shape kShapeOf = {};
template <template <class, int, int, int> class Mma, class Element, int kM, int kN, int kK>
inline constexpr Shape kShapeOf<Mma<Element, kM, kN, kK>> = {kM, kN, kK};

}  // namespace ckjit
