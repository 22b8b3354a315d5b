// layernorm and rmsnorm: out = epilogue(activation(norm(prologue(x) + residual) * weight + bias)).
//
// kParts threads hold a row in their registers, so each input is read once. Of a longer row they
// measure every chunk, then write from the last to the first, reading all but the last again.
// With too few such rows to fill the chip, the blocks along the grid's y split each, in two calls.
#include "common/activations.h"
#include "common/block_reduce.h"
#include "common/cascade.h"
#include "common/grid.h"
#include "layernorm/row.h"
#include "layernorm/short_rows.h"
#include "layernorm/statistics.h"

using namespace ckjit;
using namespace ckjit::layernorm;

enum Stage { kResident, kChunked, kMeasureSplit, kWriteSplit };
// The arrays that each axis has a stride in. Those of the expressions follow.
enum { kX, kResidual, kWeight, kBias, kOut, kResidualOut, kStatistics };

using Real = REAL_TYPE;
using Offset = OFFSET_TYPE;
using Count = CountOf<Offset>;
using Rows = Axes<Offset, ROW_RANK, ARRAYS>;
using Columns = Axes<Offset, COLUMN_RANK, ARRAYS>;
using Measure = MEASURE<Real>;
using State = Measure::State;
constexpr Stage kStage = STAGE;
constexpr Step kSteps[] = {STEPS};
constexpr int kThreads = THREADS;
constexpr int kParts = PARTS;
constexpr int kRowsPerBlock = kThreads / kParts;
// How far apart a row's threads lie: not 1 if neighbours in memory belong to different rows.
constexpr int kStride = ROWS_SIDE_BY_SIDE;
using Mine = Share<Real, Offset, Columns, kParts, ITEMS, SURE_ITEMS, WIDTH>;
// The result fits in the cache, if the inputs do not push it out.
constexpr bool kSparesCache = SPARES_CACHE;
constexpr bool kGathersShortRows = GATHERS_SHORT_ROWS;
// If registers allow, the weights are on their way while the row is measured.
constexpr bool kEarlyWeights = EARLY_WEIGHTS;

template <int kArray, bool kOnce = true, class Element>
CKJIT_INLINE auto load(const Mine& mine, const Element* array, Real if_absent = 0) {
  return mine.load < kArray, kSteps[kArray], kOnce && kSparesCache > (array, if_absent);
}

template <int kArray, class Element> CKJIT_INLINE void store(const Mine& mine, Element* array,
                                                             const Mine::Values& values, Count row,
                                                             Count row_count, Count length) {
  if constexpr (kGathersShortRows && kGiven<Element>) {
    store_short_rows<kThreads, kParts>(array, row, row_count, length, values);
  } else if (row < row_count) {
    mine.store<kArray, kSteps[kArray]>(array, values);
  }
}

CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS);
CKJIT_INLINE Real epilogue(Real y EPILOGUE_PARAMETERS);

CKJIT_INLINE State merge_across_row(State state) {
  return agreed<kStride>(merge_in_block<Measure, kThreads, kStride>(state, kParts), kParts);
}

__global__ void CKJIT_BLOCK_OF_LOADS(kThreads)
    normalise_rows(Rows rows, Columns columns, Count row_count, Count length, Count split_length,
                   Real inverse_length, Real eps, State* partials, const X_TYPE* x,
                   const RESIDUAL_TYPE* residual, const WEIGHT_TYPE* weight, const BIAS_TYPE* bias,
                   OUT_TYPE* out, RESIDUAL_OUT_TYPE* residual_out, Real* mean_out,
                   Real* inverse_out INPUT_PARAMETERS) {
  const int part = threadIdx.x / kStride % kParts;
  const int slot = threadIdx.x / (kStride * kParts) * kStride + threadIdx.x % kStride;
  const Count start = kStage == kResident ? 0 : blockIdx.y * split_length;
  const Count end = kStage == kResident ? length : lesser(length, start + split_length);

  for_each_piece<GRID_IS_TOO_SMALL>(row_count, Count(kRowsPerBlock), [&](Count base) {
    // Threads past the last row measure it again, and store nothing.
    const Count own_row = base + slot;
    const Count row = lesser(own_row, row_count - 1);
    const auto offsets = rows.offsets(row);
    const auto share_from = [&](Count chunk) {
      const int inside = lesser<Count>(end - chunk, Mine::kChunk);
      return Mine{columns, offsets, chunk + part * WIDTH, inside - part * WIDTH};
    };
    const auto read = [&](const Mine& mine) {
      const auto given = load<kX, kStage == kResident>(mine, x);
      // Adding -0 changes nothing, so the compiler drops it.
      const auto added = load<kResidual, kStage == kResident>(mine, residual, -0.0f);
      const auto sum = [](Real added, auto... operands) { return prologue(operands...) + added; };
      return Mine::map(sum, added, given PROLOGUE_ARGUMENTS);
    };
    const auto read_weights = [&](const Mine& mine) {
      return load<kWeight, false>(mine, weight, 1);
    };
    const auto read_biases = [&](const Mine& mine) {
      return load<kBias, false>(mine, bias, -0.0f);
    };

    Count chunk = start;
    if (kStage == kWriteSplit) chunk += (end - start - 1) / Mine::kChunk * Mine::kChunk;
    decltype(read_weights(share_from(0))) weights;
    decltype(read_biases(share_from(0))) biases;
    await_earlier_kernels();
    admit_next_kernel(kStage == kResident);
    if (kEarlyWeights) weights = read_weights(share_from(0)), biases = read_biases(share_from(0));
    Mine::Values values = read(share_from(chunk));

    State state{};
    if constexpr (kStage == kWriteSplit) {
      for (Count split = part; split < gridDim.y; split += kParts) {
        state = Measure::merge(state, partials[row * gridDim.y + split]);
      }
    } else {
      Cascade<CASCADES, Measure, State> cascade(state);
      Measure::absorb(state, share_from(chunk), values);
      while (kStage != kResident && end - chunk > Mine::kChunk) {
        cascade.step(state);
        chunk += Mine::kChunk;
        values = read(share_from(chunk));
        Measure::absorb(state, share_from(chunk), values);
      }
      cascade.finish(state);
    }
    const auto store_sum = [&](const Mine& mine) {
      store<kResidualOut>(mine, residual_out, values, own_row, row_count, length);
    };
    if (kStage == kResident) store_sum(share_from(0));
    state = merge_across_row(state);

    const bool leads = part == 0 && own_row < row_count;
    if constexpr (kStage == kMeasureSplit) {
      if (leads) partials[row * gridDim.y + blockIdx.y] = state;
      return;
    }
    const Real mean = Measure::mean(state);
    const Real inverse = inverse_root(Measure::squares(state) * inverse_length + eps);
    if (leads && start == 0) {
      if (mean_out) mean_out[offsets[kStatistics]] = length > 0 ? mean : not_a_number();
      if (inverse_out) inverse_out[offsets[kStatistics]] = inverse;
    }

    const auto result = [=](Real value, Real weight, Real bias, auto... operands) {
      return epilogue(activation::ACTIVATION((value - mean) * inverse * weight + bias),
                      operands...);
    };
    while (true) {
      const Mine mine = share_from(chunk);
      if (!kEarlyWeights) weights = read_weights(mine), biases = read_biases(mine);
      const auto results = Mine::map(result, values, weights, biases EPILOGUE_ARGUMENTS);
      if (kStage != kResident) store_sum(mine);
      store<kOut>(mine, out, results, own_row, row_count, length);
      if (kStage == kResident || chunk == start) break;
      chunk -= Mine::kChunk;
      values = read(share_from(chunk));
    }
  });
}

// Last, since each expression renames the file, so that an error points into the user's text.
CKJIT_INLINE Real prologue(Real x PROLOGUE_PARAMETERS) { return (PROLOGUE); }
CKJIT_INLINE Real epilogue(Real y EPILOGUE_PARAMETERS) { return (EPILOGUE); }
