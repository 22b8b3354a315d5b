// Writes the elements that a quantised stack stands for.
#include "common/matrix_walk.h"
#include "common/quantized.h"

using namespace ckjit;

using Stack = STACK;
using Real = REAL_TYPE;
constexpr int kWidth = WIDTH;

// A template, since only a stack that has runs can be asked for one.
template <class Source> CKJIT_INLINE auto read(const Source& source, const Stack::At& at) {
  if constexpr (kWidth > 1) return source.template run<Real>(at);
  else return Array<Real, 1>{{source.template element<Real>(at)}};
}

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    dequantize(MatrixWalk<RANK> walk, Stack source, Matrices<OUT_TYPE, RANK> out) {
  walk.for_each<THREADS, kWidth>(
      [&](const Stack::At& at) { store_run(out.at(at), read(source, at)); });
}
