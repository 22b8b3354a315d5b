// Two B operands that multiply the same A, as a gated product has, loaded and read as one.
#pragma once

#include "common/vector.h"

namespace ckjit::tile {

// Two GlobalOperands of one type.
template <class Global> struct Pair {
  Global first, second;
};

template <class Global> inline constexpr int kOperandsIn = 1;
template <class Global> inline constexpr int kOperandsIn<Pair<Global>> = 2;

// A wave reads kWaveRows of each operand, so its sums for both lie in the same lanes.
template <class Loader, int kWaveRows> struct PairedLoader {
  struct Tile {
    static constexpr int kBytes = 2 * Loader::Tile::kBytes;
    char* bytes;

    CKJIT_INLINE typename Loader::Tile half(int which) const {
      return {bytes + which * Loader::Tile::kBytes};
    }
    // The second operand's rows follow the wave's own of the first.
    CKJIT_INLINE auto below(u32 rows) const {
      return half(rows / kWaveRows).below(rows % kWaveRows);
    }
  };
  struct Registers {
    typename Loader::Registers first, second;
  };
  static constexpr int kLoads = 2 * Loader::kLoads, kWrites = 2 * Loader::kWrites;

  const Loader first, second;

  template <class Global> CKJIT_INLINE PairedLoader(const Pair<Global>& pair)
      : first(pair.first), second(pair.second) {}

  template <bool kRagged, class Staged, class... Where>
  CKJIT_INLINE void load(Staged& registers, Where... where) const {
    first.template load<kRagged>(registers.first, where...);
    second.template load<kRagged>(registers.second, where...);
  }

  template <class Staged, class... Which>
  CKJIT_INLINE void store(const Staged& registers, Tile tile, Which... which) const {
    first.store(registers.first, tile.half(0), which...);
    second.store(registers.second, tile.half(1), which...);
  }

  template <bool kRagged, class... Where>
  CKJIT_INLINE void copy(Tile tile, int load, Where... where) const {
    if (load < Loader::kLoads) first.template copy<kRagged>(tile.half(0), load, where...);
    else second.template copy<kRagged>(tile.half(1), load - Loader::kLoads, where...);
  }
};

// The loader that a Pipeline has for one GlobalOperand, or for a Pair.
template <class Global, template <class> class Loader, int kWaveRows> struct LoaderFor {
  using Type = Loader<Global>;
};
template <class Global, template <class> class Loader, int kWaveRows>
struct LoaderFor<Pair<Global>, Loader, kWaveRows> {
  using Type = PairedLoader<Loader<Global>, kWaveRows>;
};

}  // namespace ckjit::tile
