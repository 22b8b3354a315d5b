// As backward.hip, on Hopper. Blocks are persistent, and one warpgroup loads. Each of the others
// owns 64 tokens, and computes its weights while another multiplies.
#include "attention/gradients.h"
#include "attention/sm90_scheduler.h"
#include "attention/sm90_tokens.h"

using namespace ckjit;
using namespace ckjit::attention;
using namespace ckjit::sm90;

constexpr int kRank = RANK, kConsumers = CONSUMERS, kOwned = 64 * kConsumers, kColumns = COLUMNS;
constexpr int kOwnStages = OWN_STAGES, kStages = STAGES;
constexpr bool kOwnsKeys = OWNS_KEYS;
using Element = ELEMENT_TYPE;
using Geometry = SEQUENCES;
using Scores = SCORING;
using KeyDepth = KEY_DEPTH;
using ValueDepth = VALUE_DEPTH;
using Input = Heads<const Element, kRank>;
using Output = Heads<Element, kRank>;
using Block = Roles<kConsumers>;
using Logits = WarpSums<Element, kColumns>;
using OwnFirst = SwizzledTokens<Element, KeyDepth, kOwned>;
using OwnSecond = SwizzledTokens<Element, ValueDepth, kOwned>;
using First = SwizzledTokens<Element, KeyDepth, kColumns>;
using Second = SwizzledTokens<Element, ValueDepth, kColumns>;

constexpr int kAtPassing = kOwnStages * (OwnFirst::kBytes + OwnSecond::kBytes);
constexpr int kAtStaging = kAtPassing + kStages * (First::kBytes + Second::kBytes);
constexpr int kAtFacts = kAtStaging + Block::kWarps * kWarpStagingBytes;
constexpr int kAtBarriers = kAtFacts + kOwnsKeys * kStages * kColumns * sizeof(RowFacts);
constexpr int kSharedBytes = kAtBarriers + 16 * (kOwnStages + kStages) + kSwizzleAlignment;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

// The facts are written and read lane by lane, which racecheck follows only if each lane arrives.
CKJIT_INLINE void arrive(Barrier barrier) {
  if constexpr (kOwnsKeys) barrier.arrive();
  else barrier.arrive_as_warp();
}

__global__ void __launch_bounds__(Block::kThreads, 1) attention_backward_sm90(
    const __grid_constant__ TensorMap q_map, const __grid_constant__ TensorMap k_map,
    const __grid_constant__ TensorMap v_map, const __grid_constant__ TensorMap dout_map,
    Geometry geometry, Scores scores, Input q, Input k, Input v, Scores::Spans spans, Input dout,
    Heads<const float, kRank> lse, Heads<float, kRank> deltas, Output first_out, Output second_out,
    Schedule schedule, int key_depth, int value_depth, bool rows_have_maps, bool keys_have_maps) {
  char* const storage = aligned_storage<kSharedBytes>();
  const u32 shared = shared_address(storage);
  StageRing<kOwnStages, OwnFirst::kLines, OwnSecond::kLines, kAtBarriers> own{shared};
  StageRing<kStages, First::kLines, Second::kLines, kAtBarriers + 16 * kOwnStages - kAtPassing>
      passing{shared + kAtPassing};
  const auto of_columns = [&] {
    return reinterpret_cast<RowFacts*>(storage + kAtFacts) + passing.stage * kColumns;
  };
  if (threadIdx.x == 0) {
    own.initialise(1, Block::kWarps);
    passing.initialise(kOwnsKeys ? 3 * kWaveSize : 2, Block::kWarps * (kOwnsKeys ? kWaveSize : 1));
  }
  sync_shared();
  await_earlier_kernels();
  admit_next_kernel();
  const int warp = wave_index();

  if (warp >= Block::kWarps) {
    shrink_registers<Block::kOfProducer>();
    using From = Source<Element, kRank>;
    const From of_q{q_map, q, key_depth, rows_have_maps}, of_k{k_map, k, key_depth, keys_have_maps};
    const From of_dout{dout_map, dout, value_depth, rows_have_maps};
    const From of_v{v_map, v, value_depth, keys_have_maps};
    const auto fill_passing = [&](auto fill) {
      schedule.for_each<kOwned, kOwnsKeys>(geometry, [&](const Work<kRank>& work) {
        const Interval others = passing_by<kOwnsKeys>(work, spans).tokens;
#pragma unroll 1
        for (int from = others.first; from < others.end; from += kColumns, passing.advance()) {
          passing.emptied().wait(passing.phase ^ 1);
          fill(work.sequence, from);
          arrive(passing.filled());
        }
      });
    };
    if (warp == Block::kWarps) {
      schedule.for_each<kOwned, kOwnsKeys>(geometry, [&](const Work<kRank>& work) {
        const auto [first, end] = passing_by<kOwnsKeys>(work, spans).tokens;
        if (first >= end) return;
        own.emptied().wait(own.phase ^ 1);
        OwnFirst{own.a()}.load<kOwnsKeys>(kOwnsKeys ? of_k : of_q, geometry, work.sequence,
                                          work.own.first, own.filled());
        OwnSecond{own.b()}.load<kOwnsKeys>(kOwnsKeys ? of_v : of_dout, geometry, work.sequence,
                                           work.own.first, own.filled());
        own.filled().arrive_as_warp();
        own.advance();
      });
    } else if (warp == Block::kWarps + 1) {
      fill_passing([&](const Sequence<kRank>& sequence, int from) {
        First{passing.a()}.load<!kOwnsKeys>(kOwnsKeys ? of_q : of_k, geometry, sequence, from,
                                            passing.filled());
      });
    } else if (warp == Block::kWarps + 2) {
      fill_passing([&](const Sequence<kRank>& sequence, int from) {
        Second{passing.b()}.load<!kOwnsKeys>(kOwnsKeys ? of_dout : of_v, geometry, sequence, from,
                                             passing.filled());
      });
    } else if (kOwnsKeys) {
      fill_passing([&](const Sequence<kRank>& sequence, int from) {
        const auto facts = array_of<kColumns / kWaveSize>([&](int i) {
          const int row = from + i * kWaveSize + lane_index();
          return RowFacts::stored(sequence, lse, deltas, row, sequence.rows);
        });
#pragma unroll
        for (int i = 0; i < kColumns / kWaveSize; ++i)
          of_columns()[i * kWaveSize + lane_index()] = facts[i].for_weights();
      });
    }
  } else {
    grow_registers<Block::kOfConsumer>();
    schedule.for_each<kOwned, kOwnsKeys>(geometry, [&](const Work<kRank>& work) {
      const Sequence<kRank>& sequence = work.sequence;
      const auto [others, unmasked] = passing_by<kOwnsKeys>(work, spans);
      const SoftmaxGradient<Logits, kOwnsKeys> softmax(work, unmasked, lse, deltas);
      WarpSums<Element, KeyDepth::kPadded> first_sums;
      WarpSums<Element, ValueDepth::kPadded> second_sums;
      if (others.first < others.end) {
        const int own_end = kOwnsKeys ? sequence.keys : sequence.rows;
        await_tokens(own,
                     OwnFirst::is_gathered<Geometry>(kOwnsKeys ? keys_have_maps : rows_have_maps,
                                                     work.own.first, own_end));
        const bool has_maps = kOwnsKeys ? rows_have_maps : keys_have_maps;
        int from = others.first;
#pragma unroll 1
        do {
          Logits capped, gradients;
          await_tokens(passing, First::is_gathered<Geometry>(has_maps, from, others.end));
          OwnFirst{own.a()}.multiply(capped, warp / 4, First{passing.a()});
          OwnSecond{own.b()}.multiply(gradients, warp / 4, Second{passing.b()});
          wait_for_multiplies<1>();
          pin_sums(capped);
          Logits weights = softmax.weights(capped, scores, sequence, from, of_columns());
          pin_sums(weights);
          if constexpr (kOwnsKeys)
            Second{passing.b()}.add_to(second_sums, Second::rounded(weights));
          wait_for_multiplies<kOwnsKeys>();
          pin_sums(gradients);
          if (from + kColumns >= others.end) release(own);
          softmax.differentiate(gradients, weights, capped, scores, of_columns());
          const auto shares = First::rounded(gradients);
          First{passing.a()}.add_to(first_sums, shares);
          wait_for_multiplies<0>();
          pin_sums(first_sums);
          if constexpr (kOwnsKeys) pin_sums(second_sums);
          arrive(passing.emptied());
          passing.advance();
        } while ((from += kColumns) < others.end);
      }
      const auto write = [&](auto& sums, int depth, const Output& to) {
        write_vectors<Element>(
            sums, shared + kAtStaging + warp * kWarpStagingBytes, work.own, depth, [&](int token) {
              return kOwnsKeys ? sequence.key_of(to, token) : sequence.row_of(to, token);
            });
      };
      first_sums.transform([&](float sum, int, int) { return sum * scores.scale; });
      write(first_sums, key_depth, first_out);
      if constexpr (kOwnsKeys) write(second_sums, value_depth, second_out);
    });
  }
}
