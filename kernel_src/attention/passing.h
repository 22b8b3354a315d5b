// Two ways in which keys or values pass through one shared tile:
//
//   prepare(source, first)    starts loading the first tile
//   fill(source, first)       replaces the tile, which no wave may still be reading
//   await()                   comes before the barrier after which it is read
#pragma once

#include "arch/async_copy.h"
#include "arch/prefetch.h"
#include "attention/tiles.h"

namespace ckjit::attention {

// A sequence's keys or values, up to `end`.
template <class Geometry, class Input> struct KeySource {
  static constexpr bool kIsPaged = Geometry::kIsPaged;
  const Geometry& geometry;
  const typename Geometry::Found& sequence;
  const Input& array;
  int end;
  const char* origin = schedule::opaque(reinterpret_cast<const char*>(sequence.key_of(array, 0)));

  CKJIT_INLINE auto* at(int key) const {
    if constexpr (kIsPaged) return geometry.paged(sequence, array, key);
    else
      return reinterpret_cast<decltype(array.tokens.data)>(origin) + key * array.tokens.row_stride;
  }
};

// The block asks for the first tile of some keys or values.
template <class Config, int kTokens, class Sequence, class Input>
CKJIT_INLINE void prefetch_keys(const Sequence& sequence, const Input& array, Interval keys,
                                int depth) {
  constexpr int kStep = kPrefetchedBytes / sizeof(typename Config::Element);
  const int end = lesser(keys.end, keys.first + kTokens);
#pragma unroll 1
  for (int key = keys.first + threadIdx.x; key < end; key += Config::kThreads) {
#pragma unroll 1
    for (int index = 0; index < depth; index += kStep)
      prefetch_line(sequence.key_of(array, key) + index);
  }
}

// Through registers, which hold the next tile meanwhile.
template <class Config, class Depth, int kTokens, bool kTurned> struct StagedKeys
    : TokenTile<Config, Depth, kTokens, kTurned> {
  using TokenTile<Config, Depth, kTokens, kTurned>::TokenTile;
  static constexpr bool kIsCopied = false;

  template <class Source> CKJIT_INLINE void prepare(const Source& source, int first) {
    if constexpr (Source::kIsPaged) {
      this->template load<true>(first, source.end, [&](int key) { return source.at(key); });
    } else {
      this->load(source.at(first), source.array.tokens.row_stride, source.end - first);
    }
  }

  template <class Source> CKJIT_INLINE void fill(const Source& source, int first) {
    this->store();
    prepare(source, first + kTokens);
  }

  CKJIT_INLINE void await() const {}
};

// By asynchronous copies, which leave those registers to more rows. Here `prepare` also fills.
template <class Config, class Depth, int kTokens, bool kTurned> class CopiedKeys {
  using Element = typename Config::Element;
  using Tile = Choose<kTurned, TransposedTile<typename Config::Mma, Depth::kStored, kTokens>,
                      SharedTile<Element, kTokens, Depth::kStored>>;
  static constexpr int kRoundBytes = 16 * Config::kThreads, kLoads = Tile::kBytes / kRoundBytes;
  static_assert(Config::kInVectors && Tile::kBytes % kRoundBytes == 0);

 public:
  static constexpr bool kIsCopied = true;
  static constexpr int kBytes = Tile::kBytes;
  const Tile tile;

  CKJIT_INLINE CopiedKeys(char* shared, Depth depth, i64) : tile{shared}, depth_(depth) {}

  template <class Source> CKJIT_INLINE void prepare(const Source& source, int first) const {
    fill(source, first);
  }

  template <class Source> CKJIT_INLINE void fill(const Source& source, int first) const {
    if (!Source::kIsPaged && source.end - first >= kTokens) copy<false>(source, first);
    else if (first < source.end) copy<true>(source, first);
    commit_copies();
  }

  CKJIT_INLINE void await() const { await_copies<0, kLoads>(); }

 private:
  // The token, and the index along its depth, that lie at a byte. It is linear under XOR.
  static CKJIT_INLINE Position position_of(u32 byte) {
    const auto [row, k] = Tile::position_of(byte);
    return kTurned ? Position{Config::Mma::column_at(k), row} : Position{row, k};
  }

  template <bool kRagged, class Source>
  CKJIT_INLINE void copy(const Source& source, int first) const {
    const Position own = position_of(schedule::opaque(threadIdx.x) % Config::kThreads * 16);
    const u32 pitch = schedule::opaque_on_amd(source.array.tokens.row_stride * sizeof(Element));
    const auto bytes = [](const Element* at) { return reinterpret_cast<const char*>(at); };
    char* const target = tile.bytes + schedule::opaque_on_amd(wave_start_);
    // The lanes that share a token each look up the page of another load.
    constexpr int kLineDepth = kTurned ? kMin<Depth::kStored, 64> : Depth::kStored;
    constexpr int kSharers = kMin<kLoads, kLineDepth / kVectorWidth<Element>>;
    const auto pages = array_of<kLoads / kSharers>([&](int i) {
      const Position round = position_of((i * kSharers + lane_index() % kSharers) * kRoundBytes);
      return bytes(source.at(lesser<int>(first + own.row + round.row, source.end - 1)));
    });
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const Position round = position_of(load * kRoundBytes);
      const u32 token = own.row + round.row, index = own.column ^ round.column;
      const bool inside = (!kRagged || int(token) < source.end - first) && depth_.has(index);
      if constexpr (Source::kIsPaged) {
        const char* from = address_in_lane(pages[load / kSharers],
                                           lane_index() / kSharers * kSharers + load % kSharers);
        CopySource(from, from)
            .copy<Config::kReadsOnce>(target + load * kRoundBytes, index * sizeof(Element), inside);
      } else {
        // NVIDIA has scalar registers to spare for the rounds' offsets, and AMD has vector ones.
        const u32 in_base = schedule::kHoistsWholeAddresses ? round.row : 0;
        CopySource(bytes(source.at(first)) + u64(pitch) * in_base, true)
            .copy<Config::kReadsOnce>(target + load * kRoundBytes,
                                      (token - in_base) * pitch + index * u32(sizeof(Element)),
                                      inside);
      }
    }
  }

  Depth depth_;
  int wave_start_ = wave_index() * kWaveSize * 16;
};

}  // namespace ckjit::attention
