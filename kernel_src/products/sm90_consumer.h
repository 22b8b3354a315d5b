// A warpgroup of products/sm90.hip, as it multiplies its slabs by kLength rows of one tile.
#pragma once

#include "arch/sm90_wgmma.h"
#include "products/sm90_decoding.h"

namespace ckjit::products {

// The multiplies go in batches of a few steps. While a batch runs the next is decoded, and while
// sums are scaled the other warpgroup multiplies.
template <class Config, int kLength> class Consumer {
  using Layout = StageLayout<Config>;
  using Operand = typename Config::Operand;
  using Value = typename Layout::Value;
  using Fragment = Array<u32, 4>;
  static constexpr Scaling kScaling = Config::kScaling;
  static constexpr bool kDecodes = !kSame<Value, Operand>;
  static constexpr bool kScalesSteps = Layout::kIsScaled && kScaling != kAtEnd;
  static constexpr int kSlabs = Config::kSlabs, kValues = kLength / 2;
  static constexpr int kStepDepth = 32 / sizeof(Operand), kStepsInLine = kLineBytes / 32;
  static constexpr int kGroupSteps = Config::kScaleDepth / kStepDepth;
  // Sums that are scaled take a slab at a time. Otherwise ptxas needs all of them in every batch.
  static constexpr int kPasses = kScaling == kEachBlock ? kSlabs : 1, kTogether = kSlabs / kPasses;
  static constexpr int kSteps = Config::kDepth / kStepDepth;
  static constexpr int kBatchSteps =
      kMin<(kDecodes ? kSteps / 2 : kSteps), (kScaling == kEachBlock ? kGroupSteps : kSteps)>;
  static constexpr int kBatches = kSteps / kBatchSteps;
  // Whether the next step is awaited under this one's last multiply, and not after its scaling.
  static constexpr bool kLooksAhead = kScaling == kEachBlock && Layout::kRightScales <= 1;
  using Batch = Array<Fragment, kBatchSteps>;

 public:
  static CKJIT_INLINE void consume(Stage<Config>& stage, int steps, int warp,
                                   SlabSums<Config>& totals) {
    SumOf<Operand> of_group[kValues];
    Batch held[2][kTogether];
    sm90::Barrier previous;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) totals[slab][i] = 0;
      if (kScaling != kEachBlock) sm90::pin<kValues>(totals[slab]);
    }
    const auto row_in = [&](int slab) {
      return slab * kSlabRows + warp % 4 * 16 + lane_index() / 4;
    };
    // Read any later, the scales would hold up a multiply.
    const auto await_step = [&] {
      if (kScalesSteps && stage.first_group == 0) stage.chunk.filled().wait(stage.chunk.phase);
      const auto scales = array_of<kSlabs>([&](int slab) {
        return array_of<Layout::kGroups>([&](int group) {
          return kScalesSteps ? scales_of(stage, group, row_in(warp / 4 * kSlabs + slab))
                              : RowScales{{{1, 1}}, {{kImpliedZero<Value>, kImpliedZero<Value>}}};
        });
      });
      stage.filled().wait(stage.phase);
      if (Config::kGathers) sm90::publish_to_copy_engine();
      return scales;
    };
    const auto leave_step = [&](bool ends_tile) {
      previous = stage.emptied();
      stage.advance();
      if (kScalesSteps &&
          ((stage.first_group += Layout::kGroups) == Layout::kChunkGroups || ends_tile))
        release_chunk(stage);
    };
    decltype(await_step()) coming;
    if constexpr (kLooksAhead) coming = await_step();
    int step = 0;
#pragma unroll 1
    do {
      const auto scales = kLooksAhead ? coming : await_step();
#pragma unroll
      for (int turn = 0; turn < kPasses * kBatches; ++turn) {
        const int pass = turn / kBatches, first = turn % kBatches * kBatchSteps;
        const int group = first / kGroupSteps, first_slab = warp / 4 * kSlabs + pass;
        const bool ends_step = turn + 1 == kPasses * kBatches;
#pragma unroll
        for (int i = 0; i < kTogether; ++i) {
          const int row = row_in(first_slab + i);
          if constexpr (kDecodes) {
            held[turn % 2][i] = decoded_steps<kBatchSteps>(stage, row, first, scales[pass + i]);
            sm90::pin<4 * kBatchSteps>(&held[turn % 2][i][0][0]);
          }
        }
        sm90::begin_multiplies();
        if constexpr (kScaling == kEachBlock) {
          multiply(of_group, stage, first_slab, first, held[turn % 2][0], first % kGroupSteps > 0);
          sm90::commit_multiplies();
          if ((first + kBatchSteps) % kGroupSteps > 0) continue;
          if (kLooksAhead && ends_step) {
            leave_step(step + 1 == steps);
            if (step + 1 < steps) coming = await_step();
          }
          add_scaled(totals[pass], of_group, scales[pass][group].factors, stage.right_scales(group),
                     [&] {
                       if (ends_step) release(kLooksAhead ? previous : stage.emptied());
                     });
        } else {
#pragma unroll
          for (int i = 0; i < kSlabs; ++i)
            multiply(totals[i], stage, first_slab + i, first, held[turn % 2][i], true);
          sm90::commit_multiplies();
          sm90::wait_for_multiplies<1>();
          if (turn == 0 && step > 0) release(previous);
        }
      }
      if constexpr (!kLooksAhead) leave_step(step + 1 == steps);
    } while (++step < steps);
    if constexpr (kScaling != kEachBlock) {
      sm90::wait_for_multiplies<0>();
      release(previous);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) sm90::pin<kValues>(totals[slab]);
    }
    if constexpr (kScaling == kAtEnd) {
      stage.chunk.filled().wait(stage.chunk.phase);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const OfRows scales = scales_of(stage, 0, row_in(warp / 4 * kSlabs + slab)).factors;
#pragma unroll
        for (int i = 0; i < kValues; ++i) totals[slab][i] *= scales[i / 2 % 2];
      }
      release_chunk(stage);
    }
  }

 private:
  static CKJIT_INLINE void release_chunk(Stage<Config>& stage) {
    stage.chunk.emptied().arrive();
    stage.chunk.advance();
    stage.first_group = 0;
  }

  // Both blocks of a cluster write into this stage, so each must hear that it is free.
  static CKJIT_INLINE void release(sm90::Barrier emptied) {
    if constexpr (Config::kCluster == 1) return emptied.arrive_as_warp();
    sync_wave();
    if (lane_index() < Config::kCluster) emptied.arrive_at(lane_index());
  }

  template <int kStored> static CKJIT_INLINE OfRows of_rows(const float* first, float otherwise) {
    return array_of<2>([&](int i) { return kStored > 0 ? first[8 * i] : otherwise; });
  }

  static CKJIT_INLINE RowScales scales_of(const Stage<Config>& stage, int group, int row) {
    const OfRows own = of_rows<Layout::kLeftScales>(stage.left_scales(group) + row, 1);
    const float shared = Layout::kRightScales == 1 ? *stage.right_scales(group) : 1;
    return {{{own[0] * shared, own[1] * shared}},
            of_rows<Layout::kZeros>(stage.zeros(group) + row, kImpliedZero<Value>)};
  }

  template <class Sum> static CKJIT_INLINE void multiply(Sum* sums, const Stage<Config>& stage,
                                                         int slab, int first, const Batch& held,
                                                         bool keep) {
    // A step is 32 bytes along a line, or 16 lines; descriptors count in 16 bytes.
    constexpr int kLeftStep = (Config::kLeftAlongK ? 32 : 16 * kLineBytes) / 16;
    const u64 left = sm90::describe_matrix(stage.a() + slab * Layout::kSlabBytes, 0);
    const u64 right = sm90::describe_matrix(stage.b(), 0);
#pragma unroll
    for (int i = 0; i < kBatchSteps; ++i) {
      const int step = first + i;
      const u64 at =
          right + (step / kStepsInLine * Layout::kPanelBytes + step % kStepsInLine * 32) / 16;
      if constexpr (kDecodes) {
        sm90::multiply_held<Operand, kLength, true>(sums, held[i], at, keep || i > 0);
      } else {
        sm90::multiply<Operand, kLength, Config::kLeftAlongK, true>(sums, left + step * kLeftStep,
                                                                    at, keep || i > 0);
      }
    }
  }

  // Calls multiplied() once the operands are no longer needed.
  template <class Sum, class Notify>
  static CKJIT_INLINE void add_scaled(float* totals, Sum (&sums)[kValues], OfRows scales,
                                      const float* of_right, Notify multiplied) {
    constexpr bool kByColumn = Layout::kRightScales > 1;
    sm90::wait_for_multiplies<0>();
    sm90::pin(sums);
    multiplied();
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const float of_column = kByColumn ? of_right[i / 4 * 8 + lane_index() % 4 * 2 + i % 2] : 1;
      totals[i] += float(sums[i]) * of_column * scales[i / 2 % 2];
    }
  }
};

}  // namespace ckjit::products
