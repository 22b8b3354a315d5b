// layernorm and rmsnorm: out = epilogue(activation(norm(prologue(x) + residual) * weight + bias)).
#include "common/activations.h"
#include "rows/quantizing.h"
#include "rows/statistics.h"
#include "rows/tiling.h"

using namespace ckjit;
using namespace ckjit::rows;

// The arrays that each axis has a stride in. Those of the expressions follow.
enum { kX, kResidual, kWeight, kBias, kOut, kResidualOut, kStatistics };

TILING_DEFINITION;
using Real = Tiling::Real;
using Mine = Share<Tiling>;
using Measure = MEASURE<Real>;
using State = Measure::State;
constexpr bool kIsResident = Tiling::kPass == kResident;
// If registers allow, the weights are on their way while the row is measured.
constexpr bool kEarlyWeights = kIsResident && Mine::kWidth > 1 && Mine::kItems* Mine::kWidth <= 16;

CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS);
CKJIT_INLINE Real epilogue(Real y EPILOGUE_PARAMETERS);

__global__ void BOUNDS normalise_rows(Tiling tiling, State* partials, const X_TYPE* x,
                                      const RESIDUAL_TYPE* residual, const WEIGHT_TYPE* weight,
                                      const BIAS_TYPE* bias, OUT_TYPE* out,
                                      RESIDUAL_OUT_TYPE* residual_out, Real* inverse_out,
                                      Real* mean_out, void* scale_out, Real inverse_length,
                                      Real eps INPUT_PARAMETERS) {
  tiling.for_each_row([&](Row<Tiling> row) {
    const auto read = [&](const Mine& mine) {
      const auto given = load<kX, kIsResident>(mine, x);
      // Adding -0 changes nothing, so the compiler drops it.
      const auto added = load<kResidual, kIsResident>(mine, residual, -0.0f);
      const auto sum = [](Real added, auto... operands) { return prologue(operands...) + added; };
      return Mine::map(sum, added, given PROLOGUE_ARGUMENTS);
    };
    const auto read_weights = [&](const Mine& mine) {
      return load<kWeight, false>(mine, weight, 1);
    };
    const auto read_biases = [&](const Mine& mine) {
      return load<kBias, false>(mine, bias, -0.0f);
    };

    decltype(read_weights(row.share())) weights;
    decltype(read_biases(row.share())) biases;
    await_earlier_kernels();
    admit_next_kernel(kIsResident);
    if (kEarlyWeights) weights = read_weights(row.share()), biases = read_biases(row.share());
    Mine::Values values = read(row.share());
    State state = row.measure<Measure>(values, read, partials);
    if (kIsResident) row.store<kResidualOut>(row.share(), residual_out, values);
    state = row.merge<Measure>(state, partials);
    if (Tiling::kPass == kMeasureSplit) return;

    const Real mean = Measure::mean(state);
    const Real inverse = inverse_root(Measure::squares(state) * inverse_length + eps);
    if (row.leads() && row.start == 0) {
      if (mean_out) mean_out[row.offsets[kStatistics]] = tiling.length > 0 ? mean : not_a_number();
      if (inverse_out) inverse_out[row.offsets[kStatistics]] = inverse;
    }

    const auto result = [=](Real value, Real weight, Real bias, auto... operands) {
      return epilogue(activation::ACTIVATION((value - mean) * inverse * weight + bias),
                      operands...);
    };
    row.write_chunks(values, read, [&](const Mine& mine) {
      if (!kEarlyWeights) weights = read_weights(mine), biases = read_biases(mine);
      const auto results = Mine::map(result, values, weights, biases EPILOGUE_ARGUMENTS);
      if (!kIsResident) row.store<kResidualOut>(mine, residual_out, values);
      QUANTIZER::store<kOut>(row, mine, out, scale_out, results);
    });
  });
}

// Last, since each expression renames the file, so that an error points into the user's text.
CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS) { return (PROLOGUE); }
CKJIT_INLINE Real epilogue(Real y EPILOGUE_PARAMETERS) { return (EPILOGUE); }
