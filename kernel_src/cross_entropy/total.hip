// One number from all rows: the sum of their terms, that of their targets' weights, or the
// quotient.
#include "cross_entropy/classes.h"
#include "rows/stages.h"
#include "rows/sums.h"

using namespace ckjit;
using namespace ckjit::rows;

using Real = REAL_TYPE;
using Term = TERM_TYPE;
using Target = TARGET_TYPE;
using Out = OUT_TYPE;
using Mapping = MAPPING;
using Classes = cross_entropy::Classes<Real, WEIGHT_TYPE>;
using Operation = Sums<Real, 2>;
using State = Operation::State;
static_assert(sizeof(State) == STATE_BYTES, "the planner sizes the workspace by it");

// Only the arrays that are given have strides.
template <class Terms, class Targets> struct Source {
  const Terms* term;
  const Targets* target;
  const Classes& classes;

  template <class Offsets> CKJIT_INLINE Source moved(const Offsets& by) const {
    constexpr int kOfTarget = kFirstInput + (kGiven<Terms> && kGiven<Targets>);
    return {term + by[kFirstInput], target + by[kOfTarget], classes};
  }
  template <int kWidth> CKJIT_INLINE PartialSource<State>::Loaded load() const {
    const Real weight = kGiven<Targets> ? classes.weight_of(read_or(target, 0, i64(0))) : 0;
    return {{{read_or(term, 0, Real(0)), weight}}};
  }
};

struct Sink {
  Out* out;
  template <class Offsets> CKJIT_INLINE void store(const Offsets&, const State& sums) const {
    *out = convert<Out>(!kGiven<Target> ? sums[0] : kGiven<Term> ? sums[0] / sums[1] : sums[1]);
  }
};

__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    cross_entropy_total(Mapping mapping, State* partials, const Term* terms, const Target* targets,
                        Classes classes, Out* out) {
  const Source<Term, Target> source{terms, targets, classes};
  run<Stage::STAGE, OfPartials<Operation>>(mapping, source, partials, Sink{out});
}
