// Turns a stage's quantised rows into the fragments that wgmma takes from registers.
#pragma once

#include "products/sm90_stage.h"
#include "tile/shared_tile.h"

namespace ckjit::products {

using OfRows = Array<float, 2>;  // A lane has sums in two rows of a slab.

struct RowScales {
  OfRows factors, zeros;
};

// A lane needs the same pair of every eight k, in two rows. The lanes of a row read alike.
template <int kSteps, class Config, class OfGroups>
CKJIT_INLINE auto decoded_steps(const Stage<Config>& stage, int row, int first_step,
                                const OfGroups& of_groups) {
  using Layout = StageLayout<Config>;
  using Operand = typename Config::Operand;
  using Value = typename Layout::Value;
  using Decoder = PairDecoder<Operand>;
  const SharedTile<u8, Layout::kLeftRows, Layout::kLeftLine> tile{stage.left()};
  const int pair = lane_index() % 4;
  const auto packed = array_of<kSteps>([&](int i) {
    if constexpr (kIsPacked<Value>) {
      const char* const at = tile.below(i % 2 * 8).at(row, (first_step + i) / 2 * 16);
      return bit_cast<Array<u32, 4>>(sm90::load_shared_128(shared_address(at)));
    } else {
      return 0;
    }
  });
  const auto exact = [&](int eight, int half, OfRows zeros) -> u32 {
    if constexpr (kIsPacked<Value>) {
      const u32 word = packed[eight / 4 * 2 + half][eight % 4];
      return kSame<Value, Int4Word> ? Decoder::int4(word, pair, zeros[half])
                                    : Decoder::fp4(word, pair);
    } else {
      const u32 bytes = *reinterpret_cast<const u16*>(
          tile.below(8 * half).at(row, first_step * 16 + eight * 8 + pair * 2));
      if constexpr (Layout::kZeros == 0 && kSame<Value, e4m3fn>) return Decoder::e4m3(bytes, 0);
      if constexpr (Layout::kZeros == 0 && kSame<Value, signed char>)
        return Decoder::int8(bytes, 0);
      const auto value = [&](int i) {
        return convert<float>(bit_cast<Value>(u8(bytes >> 8 * i))) - zeros[half];
      };
      return sm90::pack_pair<Operand>(value(0), value(1));
    }
  };
  return array_of<kSteps>([&](int step) {
    const RowScales& own = of_groups[(first_step + step) * 16 / Config::kScaleDepth];
    return array_of<4>([&](int i) {
      const u32 both = exact(2 * step + i / 2, i % 2, own.zeros);
      const u32 scale = sm90::pack_pair<Operand>(own.factors[i % 2], own.factors[i % 2]);
      return Config::kScaling == kInWeights ? fma_pairs<Operand>(both, scale, Decoder::kSign)
                                            : both;
    });
  });
}

}  // namespace ckjit::products
