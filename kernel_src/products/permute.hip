// Copies activations into the order in which act-order weights are stored. A block takes a row.
#include "common/matrix_walk.h"

using namespace ckjit;

using Element = Word<ELEMENT_BYTES>;

// Places that no input has are padding, and become zeros.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    permute_rows(MatrixWalk<RANK> rows, Matrices<const Element, RANK> source,
                 Matrices<Element, RANK> copy, const i32* positions, i64 position_step, i64 length,
                 i64 stored_length) {
  await_earlier_kernels();
  admit_next_kernel();
  for (u64 row = blockIdx.x; row < rows.count; row += gridDim.x) {
    const Element* from = source.at(rows[row]);
    Element* to = copy.at(rows[row]);
    for (i64 k = threadIdx.x; k < stored_length && stored_length != length; k += THREADS)
      to[k] = Element{};
    __syncthreads();
#pragma unroll 4
    for (i64 k = threadIdx.x; k < length; k += THREADS) {
      const u64 place = lesser<u64>(positions[k * position_step], stored_length - 1);
      to[place] = from[k * source.column_stride];
    }
  }
}
