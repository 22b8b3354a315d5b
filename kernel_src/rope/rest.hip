// Copies the part of x that is not rotated.
#include "rows/patches.h"

using namespace ckjit;
using namespace ckjit::rows;

using X = X_TYPE;
using Out = OUT_TYPE;
using Mapping = MAPPING;

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    copy_rest(Mapping mapping, Out* out, const X* x, i64 out_start, i64 x_start) {
  mapping.for_each([&](const auto& patch) {
    const auto converted = [](X value) { return convert<Out>(value); };
    patch.store(out + out_start, converted, patch.template load<1>(x + x_start));
  });
}
