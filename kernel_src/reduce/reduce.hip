// Reduces any set of axes. The mapping says which thread reads what: rows.h, columns.h or staged.h.
#include "reduce/extremes.h"
#include "reduce/operations.h"
#include "reduce/results.h"
#include "rows/stages.h"

using namespace ckjit;
using namespace ckjit::reduce;
using namespace ckjit::rows;

using In = IN_TYPE;
using Out = OUT_TYPE;
using Index = INDEX_TYPE;
using Real = REAL_TYPE;
using Operation = OPERATION;
using Mapping = MAPPING;
static_assert(sizeof(Operation::State) == STATE_BYTES, "the planner sizes the workspace by it");

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    reduce_axes(Mapping mapping, Operation::State* partials, const In* x, Out* out, Index* indices,
                Real alpha, Real beta, Real count, Real ddof) {
  const SINK<Operation, Out, Index, Real> results{out, indices, alpha, beta, count, ddof};
  run<Stage::STAGE, Operation>(mapping, Input<In, SPARES_CACHE>{x}, partials, results);
}
