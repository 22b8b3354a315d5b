// As forward.hip, on Hopper. Blocks are persistent, and a warp for each of q, k and v runs ahead
// into the next tile. Each of the other warpgroups has 64 rows.
//
// The exponentials take half as long as the products, so they must run beside them. A warpgroup
// starts its products with the next keys and with the last values together, and hands on the turn.
#include "attention/sm90_scheduler.h"
#include "attention/sm90_tokens.h"
#include "attention/softmax.h"

using namespace ckjit;
using namespace ckjit::attention;
using namespace ckjit::sm90;

constexpr int kRank = RANK, kConsumers = CONSUMERS, kRows = 64 * kConsumers, kKeys = COLUMNS;
constexpr int kOwnStages = OWN_STAGES, kStages = STAGES;
using Element = ELEMENT_TYPE;
using Geometry = SEQUENCES;
using Scores = SCORING;
using ValueDepth = VALUE_DEPTH;
using Input = Heads<const Element, kRank>;
using Block = Roles<kConsumers>;
using Softmax = RunningSoftmax<Scores, WarpMma<Element>, 16, SCALE_IS_POSITIVE>;
using Queries = SwizzledTokens<Element, KEY_DEPTH, kRows>;
using Keys = SwizzledTokens<Element, KEY_DEPTH, kKeys>;
using Values = SwizzledTokens<Element, ValueDepth, kKeys>;

constexpr int kAtKeys = kOwnStages * Queries::kBytes, kAtValues = kAtKeys + kStages * Keys::kBytes;
constexpr int kAtStaging = kAtValues + kStages * Values::kBytes;
constexpr int kAtBarriers = kAtStaging + Block::kWarps * kWarpStagingBytes;
constexpr int kSharedBytes = kAtBarriers + 16 * (kOwnStages + 2 * kStages) + kSwizzleAlignment;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

__global__ void __launch_bounds__(Block::kThreads, 1) attention_forward_sm90(
    const __grid_constant__ TensorMap q_map, const __grid_constant__ TensorMap k_map,
    const __grid_constant__ TensorMap v_map, Geometry geometry, Scores scores, Input q, Input k,
    Input v, Scores::Spans spans, Heads<const SINK_TYPE, kRank> sinks, Heads<Element, kRank> out,
    Heads<float, kRank> partials, Heads<float, kRank> lse, i64 partials_step, i64 lse_step,
    Schedule schedule, int key_depth, int value_depth, bool rows_have_maps, bool keys_have_maps) {
  const u32 shared = shared_address(aligned_storage<kSharedBytes>());
  StageRing<kOwnStages, Queries::kLines, 0, kAtBarriers> queries{shared};
  StageRing<kStages, Keys::kLines, 0, kAtBarriers + 16 * kOwnStages - kAtKeys> keys{shared +
                                                                                    kAtKeys};
  StageRing<kStages, Values::kLines, 0, kAtBarriers + 16 * (kOwnStages + kStages) - kAtValues>
      values{shared + kAtValues};
  if (threadIdx.x == 0) {
    queries.initialise(1, Block::kWarps);
    keys.initialise(1, Block::kWarps);
    values.initialise(1, Block::kWarps);
  }
  sync_shared();
  await_earlier_kernels();
  admit_next_kernel(true);
  const int warp = wave_index();

  if (warp >= Block::kWarps) {
    shrink_registers<Block::kOfProducer>();
    const auto bring_keys = [&](auto tokens, auto ring, Source<Element, kRank> source) {
      schedule.for_each<kRows, false>(geometry, [&](const Work<kRank>& work) {
        const Interval seen =
            work.sequence.share_of_keys<kKeys>(work.own, spans.shared_by(work).of_any);
#pragma unroll 1
        for (int first = seen.first; first < seen.end; first += kKeys, ring.advance()) {
          ring.emptied().wait(ring.phase ^ 1);
          tokens.address = ring.a();
          tokens.template load<true>(source, geometry, work.sequence, first, ring.filled());
          ring.filled().arrive_as_warp();
        }
      });
    };
    if (warp == Block::kWarps) {
      schedule.for_each<kRows, false>(geometry, [&](const Work<kRank>& work) {
        const Interval seen =
            work.sequence.share_of_keys<kKeys>(work.own, spans.shared_by(work).of_any);
        if (seen.first >= seen.end) return;
        queries.emptied().wait(queries.phase ^ 1);
        Queries{queries.a()}.load<false>(
            Source<Element, kRank>{q_map, q, key_depth, rows_have_maps}, geometry, work.sequence,
            work.own.first, queries.filled());
        queries.filled().arrive_as_warp();
        queries.advance();
      });
    } else if (warp == Block::kWarps + 1) {
      bring_keys(Keys{}, keys, {k_map, k, key_depth, keys_have_maps});
    } else if (warp == Block::kWarps + 2) {
      bring_keys(Values{}, values, {v_map, v, value_depth, keys_have_maps});
    }
  } else {
    grow_registers<Block::kOfConsumer>();
    const int warpgroup = warp / 4, next = (warpgroup + 1) % kConsumers;
    if (next == 0) give_turn(0);
    schedule.for_each<kRows, false>(geometry, [&](const Work<kRank>& work) {
      const Sequence<kRank>& sequence = work.sequence;
      const SharedSpan span = spans.shared_by(work);
      const Interval seen = sequence.share_of_keys<kKeys>(work.own, span.of_any);
      Softmax softmax(work.own, spans, span);
      WarpSums<Element, ValueDepth::kPadded> totals;
      if (seen.first < seen.end) {
        WarpSums<Element, kKeys> logits;
        const auto is_gathered = [&](int first) {
          return Keys::is_gathered<Geometry>(keys_have_maps, first, sequence.keys);
        };
        await_tokens(queries,
                     Queries::is_gathered<Geometry>(rows_have_maps, work.own.first, sequence.rows));
        await_tokens(keys, is_gathered(seen.first));
        Queries{queries.a()}.multiply(logits, warpgroup, Keys{keys.a()});
        wait_for_multiplies<0>();
        pin_sums(logits);
        release(keys);
        softmax.weigh(logits, scores, sequence, seen.first);
        auto shares = Values::rounded(logits);
        int first = seen.first + kKeys;
        if (first < seen.end) await_tokens(keys, is_gathered(first));
#pragma unroll 1
        for (; first < seen.end; first += kKeys) {
          await_turn(warpgroup);
          Queries{queries.a()}.multiply(logits, warpgroup, Keys{keys.a()});
          await_tokens(values, !keys_have_maps);
          Values{values.a()}.add_to(totals, shares);
          give_turn(next);
          wait_for_multiplies<1>();
          pin_sums(logits);
          release(keys);
          softmax.weigh(logits, scores, sequence, first);
          pin_sums(logits);
          // Here, this also keeps ptxas from moving the next wait above the exponentials.
          if (first + kKeys < seen.end) await_tokens(keys, is_gathered(first + kKeys));
          wait_for_multiplies<0>();
          pin_sums(totals);
          release(values);
          softmax.rescale(totals);
          shares = Values::rounded(logits);
        }
        release(queries);
        await_tokens(values, is_gathered(first - kKeys));
        Values{values.a()}.add_to(totals, shares);
        wait_for_multiplies<0>();
        pin_sums(totals);
        release(values);
      }
      softmax.finish(totals, scores, sequence, sinks, lse, blockIdx.y * lse_step);
      if (gridDim.y > 1) {
        write_pairs<Element>(totals, work.own, [&](int row) {
          return sequence.row_of(partials, row) + blockIdx.y * partials_step;
        });
      } else {
        write_vectors<Element>(totals, shared + kAtStaging + warp * kWarpStagingBytes, work.own,
                               value_depth, [&](int row) { return sequence.row_of(out, row); });
      }
    });
  }
}
