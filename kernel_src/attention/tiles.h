// Tokens on their way through shared memory, and back from a wave's sums.
//
// Config has Element, Mma, kThreads and kInVectors. Without the last, any strides will do.
#pragma once

#include "attention/sequences.h"
#include "tile/staged_loader.h"
#include "tile/store.h"

namespace ckjit::attention {

using namespace tile;

template <int kValue> inline constexpr int kPowerOfTwoFrom =
    kValue == kPowerOfTwoFactor<kValue> ? kValue : 2 * kPowerOfTwoFrom<(kValue + 1) / 2>;
template <> inline constexpr int kPowerOfTwoFrom<1> = 1;

// An array's depth, which the kernel pads to kPadded with zeros.
template <int kSize, bool kIsExact> struct Depth {
  static constexpr int kPadded = kSize, kStored = kPowerOfTwoFrom<kSize>;
  int size;

  CKJIT_INLINE bool has(int index) const {
    return kIsExact ? kPadded == kStored || index < kPadded : index < size;
  }
};

// kTokens tokens in shared memory: as the rows of an operand, or with kTurned as its k.
template <class Config, class Depth, int kTokens, bool kTurned> class TokenTile {
  using Element = typename Config::Element;
  using Loaded = Vector<Element, kVectorWidth<Element>>;
  using Loader = StagedLoader<GlobalOperand<Element, !kTurned, kAligned>, typename Config::Mma,
                              kTurned ? Depth::kStored : kTokens,
                              kTurned ? kTokens : Depth::kStored, Config::kThreads>;

 public:
  static constexpr int kBytes = Loader::Tile::kBytes;
  const typename Loader::Tile tile;

  CKJIT_INLINE TokenTile(char* shared, Depth depth, i64 depth_stride)
      : tile{shared}, depth_(depth), step_(depth_stride) {}

  // Into registers, with zeros for tokens from `end` on. address(token) gives a first element, and
  // with kMayBeNull may give none.
  template <bool kMayBeNull = false, class Address>
  CKJIT_INLINE void load(int first, int end, Address address) {
    fetch<kMayBeNull>(end - first, [&](u32 token, u32 index) {
      const Element* from = address(first + token);
      return kMayBeNull && !from ? nullptr : from + index * (Config::kInVectors ? 1 : step_);
    });
  }

  // The same for tokens that lie `stride` apart from `start` on. In vectors, a tile's offsets fit
  // 32 bits, which saves registers.
  CKJIT_INLINE void load(const Element* start, i64 stride, int count) {
    const char* bytes = schedule::opaque(reinterpret_cast<const char*>(start));
    const u32 pitch = schedule::opaque(u32(stride * sizeof(Element)));
    fetch<false>(count, [&](u32 token, u32 index) {
      if (!Config::kInVectors) return start + token * stride + index * step_;
      return reinterpret_cast<const Element*>(bytes +
                                              (token * pitch + index * u32(sizeof(Element))));
    });
  }

  CKJIT_INLINE void store() const { Loader().store(registers_, tile); }

 private:
  template <bool kMayBeNull, class Address> CKJIT_INLINE void fetch(int count, Address address) {
    if (Config::kInVectors && count >= kTokens) gather<false, kMayBeNull>(count, address);
    else gather<true, kMayBeNull>(count, address);
  }

  template <bool kRagged, bool kMayBeNull, class Address>
  CKJIT_INLINE void gather(int count, Address address) {
    Loader::gather(registers_, [&](int row, int k) {
      const int token = kTurned ? Config::Mma::column_at(k) : row, index = kTurned ? row : k;
      if ((kRagged && token >= count) || !depth_.has(index)) return Loaded{};
      const Element* from = address(token, index);
      if (kMayBeNull && !from) return Loaded{};
      if (Config::kInVectors) return Loaded::load(from);
      return Loaded::pack(array_of<kVectorWidth<Element>>(
          [&](int i) { return depth_.has(index + i) ? from[i * step_] : Element{}; }));
    });
  }

  Depth depth_;
  i64 step_;
  typename Loader::Registers registers_;
};

// The tokens that a block owns, of which each wave multiplies kWaveRows by every other tile. With
// kHeld a wave keeps them in registers, and their shared memory is soon free again.
template <class Config, class Depth, int kWaveRows, bool kHeld> class OwnTokens {
  using Mma = typename Config::Mma;
  using Tokens = TokenTile<Config, Depth, Config::kThreads / kWaveSize * kWaveRows, false>;
  using Fragments = OperandTile<Mma, kA, kWaveRows>;
  static constexpr int kStep = kShapeOf<Mma>.k, kSteps = Depth::kPadded / kStep;

 public:
  static constexpr int kBytes = Tokens::kBytes, kLastingBytes = kHeld ? 0 : kBytes;

  template <class Address>
  CKJIT_INLINE OwnTokens(char* shared, Depth depth, i64 depth_stride, Interval own, Address address)
      : tokens_(shared, depth, depth_stride) {
    tokens_.load(own.first, own.end, address);
    tokens_.store();
    sync_shared();
    if constexpr (kHeld) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) held_[step] = read(first_row_, step);
      sync_shared();
    }
  }

  // Their products with each token of another tile.
  template <int kColumns, class Tile> CKJIT_INLINE auto times(const Tile& other) const {
    AccumulatorTile<Mma, kWaveRows, kColumns> sums;
    // Hidden, or AMD would keep each step's addresses in registers, of which these waves are short.
    const int top = kHeld ? 0 : schedule::opaque_on_amd(0) * kColumns;
    constexpr int kUnrolled = Mma::kInstructions ? kSteps : 1;
#pragma unroll kUnrolled
    for (int step = 0; step < kSteps; ++step) {
      OperandTile<Mma, kB, kColumns> columns;
      columns.read(other, top, step * kStep);
      sums.multiply_add(kHeld ? held_[kHeld ? step : 0] : read(first_row_ + top, step), columns);
      if (step % 2 || kWaveSize == 32) schedule::fence();
    }
    // RDNA's compiler would move the multiplies to their use, and keep all their operands.
    if constexpr (Mma::kInstructions > 0) sums.settle();
    return sums;
  }

 private:
  CKJIT_INLINE Fragments read(int first_row, int step) const {
    Fragments fragments;
    fragments.read(tokens_.tile, first_row, step * kStep);
    return fragments;
  }

  Tokens tokens_;
  int first_row_ = wave_index() * kWaveRows;
  Fragments held_[kHeld ? kSteps : 1];
};

// Adds to each row the tokens of a turned tile, in the shares that `weights` has for them.
template <class Mma, int kRows, int kDepth, int kTokens, class Tile>
CKJIT_INLINE void add_weighted(AccumulatorTile<Mma, kRows, kDepth>& totals,
                               const AccumulatorTile<Mma, kRows, kTokens>& weights,
                               const Tile& turned) {
#pragma unroll
  for (int token = 0; token < kTokens; token += kShapeOf<Mma>.k) {
    const auto shares = weights.as_operand(token);
    OperandTile<Mma, kB, kDepth> columns;
#pragma unroll
    for (int n = 0; n < totals.kAcross; ++n) {
      columns.read_piece(n, turned, 0, token);
#pragma unroll
      for (int m = 0; m < totals.kDown; ++m) totals.multiply_add(m, n, shares, columns);
      if (n % (kWaveSize / 8) == kWaveSize / 8 - 1) schedule::fence();
    }
    if constexpr (Mma::kInstructions > 0) totals.settle();
  }
}

// The epilogue of a TileStore, for rows that each have an address of their own.
template <class Element, class Address> struct RowWriter {
  using Out = Element;
  struct At {
    int row, column;
    CKJIT_INLINE At moved(int down, int across) const { return {row + down, column + across}; }
  };

  Address address;
  i64 depth_stride;

  template <int, class SumsOf> CKJIT_INLINE void store_products(At at, SumsOf sums_of) const {
    const auto sums = sums_of(0);
    constexpr int kCount = sizeof(sums) / sizeof(float);
    Vector<Out, kCount>::pack(array_of<kCount>([&](int i) {
      return convert<Out>(sums[i]);
    })).store(address(at.row) + at.column * depth_stride);
  }
};

inline constexpr int kStagingBytes = 1024;  // For each wave, at least.

// Writes a wave's rows of those that its block owns. No wave may still be reading shared memory.
template <class Out, int kRoom = kStagingBytes, class Mma, int kRows, int kDepth, class Address>
CKJIT_INLINE void write_rows(const AccumulatorTile<Mma, kRows, kDepth>& totals, char* shared,
                             Interval own, int depth, i64 depth_stride, bool in_vectors,
                             Address address) {
  constexpr int kBytes = kRoom / kStagingBytes * kStagingBytes;
  const int first = own.first + wave_index() * kRows;
  TileStore<AccumulatorTile<Mma, kRows, kDepth>>::template store<kBytes>(
      totals, shared + wave_index() * kBytes, RowWriter<Out, Address>{address, depth_stride},
      {first, 0}, {own.end - first, depth}, in_vectors);
}

}  // namespace ckjit::attention
