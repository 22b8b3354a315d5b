// out = expression(inputs), at every place.
#include "common/activations.h"
#include "rows/patches.h"

using namespace ckjit;
using namespace ckjit::rows;

using Real = REAL_TYPE;
using Out = OUT_TYPE;
using Mapping = MAPPING;

// Returns a function of (line, i), which gives the type that the expression sees.
template <class Seen, class Loaded> CKJIT_INLINE auto seen_as(const Loaded& loaded) {
  return [=](int line, int i) { return convert<Seen>(loaded(line, i)); };
}
CKJIT_INLINE auto everywhere(Real number) {
  return [=](int, int) { return number; };
}

CKJIT_INLINE Out expression(EXPRESSION_PARAMETERS);

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    map_elements(Mapping mapping, Out* out INPUT_PARAMETERS) {
  mapping.for_each([&](const auto& patch) {
    patch.store(out, [](auto... values) { return expression(values...); } OPERANDS);
  });
}

// Last, since the expression renames the file, so that an error points into the user's text.
CKJIT_INLINE Out expression(EXPRESSION_PARAMETERS) {
  return ::ckjit::convert<OUT_TYPE>((EXPRESSION));
}
