// Where attention's sequences lie, and which keys each query sees. ckjit/ops/attention/problem.py
// packs the structs.
//
// A sequence's rows are its queries, each with all the heads that share one head of keys. So those
// heads share every load, and one token of a large group still fills a matrix instruction.
#pragma once

#include "common/matrices.h"
#include "common/optional.h"
#include "tile/scheduler.h"

namespace ckjit::attention {

template <class Number> CKJIT_INLINE Number clamped(Number value, Number low, Number high) {
  return value < low ? low : lesser(value, high);
}

// The last three axes of an array: heads, tokens and depth.
template <class Element, int kRank> struct Heads {
  Matrices<Element, kRank> tokens;
  i64 head_stride;

  CKJIT_INLINE Element* at(const Array<i64, kRank>& batch, int head, int token) const {
    return tokens.at({batch, token, 0}) + head * head_stride;
  }
};

// Rows or keys, from `first` up to `end`.
struct Interval {
  int first, end;

  CKJIT_INLINE Interval within(Interval other) const {
    return {first < other.first ? other.first : first, lesser(end, other.end)};
  }
  CKJIT_INLINE bool contains(Interval other) const {
    return first <= other.first && other.end <= end;
  }
  CKJIT_INLINE Interval joined(Interval other) const {
    return {lesser(first, other.first), end < other.end ? other.end : end};
  }
};

inline constexpr Interval kEveryToken = {0, 1 << 30}, kNoToken = {1 << 30, 0};

// One sequence, with one head of its keys.
template <int kRank> struct Sequence {
  Array<i64, kRank> batch;
  Divisor<u32> group;
  int key_head, first_query, rows, first_key, keys;
  int stored_keys;      // Those past `keys` are padding.
  int lowest, highest;  // A query sees the keys that lie from so far to so far after it.

  CKJIT_INLINE int query_of(int row) const { return group.quotient(row); }
  CKJIT_INLINE int head_of(int row) const { return key_head * group.value + group.remainder(row); }

  template <class Element>
  CKJIT_INLINE Element* row_of(const Heads<Element, kRank>& array, int row) const {
    return array.at(batch, head_of(row), first_query + query_of(row));
  }
  template <class Element>
  CKJIT_INLINE Element* key_of(const Heads<Element, kRank>& array, int key) const {
    return array.at(batch, key_head, first_key + key);
  }

  // Its rows of one head of the group, which are its queries and lie evenly apart. It has no
  // key_of.
  CKJIT_INLINE Sequence of_head(int in_group) const {
    Sequence found = *this;
    found.key_head = head_of(in_group), found.rows = query_of(rows), found.group = {1, 0, 0};
    return found;
  }

  CKJIT_INLINE bool sees(int query, int key) const {
    return key - query >= lowest && key - query <= highest && key < keys;
  }
  CKJIT_INLINE bool sees_all(Interval of_rows, Interval of_keys) const {
    return sees(query_of(of_rows.first), of_keys.end - 1) &&
           sees(query_of(of_rows.end - 1), of_keys.first);
  }

  CKJIT_INLINE Interval keys_seen_by(Interval of_rows) const {
    return {clamped(query_of(of_rows.first) + lowest, 0, keys),
            clamped(query_of(of_rows.end - 1) + highest + 1, 0, keys)};
  }
  // This block's part of those, in whole tiles. Blocks along the grid's y split them.
  template <int kTile>
  CKJIT_INLINE Interval share_of_keys(Interval of_rows, Interval unmasked) const {
    const auto [first, end] = keys_seen_by(of_rows).within(unmasked);
    if (gridDim.y == 1 || first >= end) return {first, end};
    const int share = u32(end - first + gridDim.y * kTile - 1) / (gridDim.y * kTile) * kTile;
    const int start = first + blockIdx.y * share;
    return {start, lesser(end, start + share)};
  }
  CKJIT_INLINE Interval rows_that_see(Interval of_keys) const {
    const int queries = of_keys.first < keys ? query_of(rows) : 0, size = group.value;
    return {clamped(of_keys.first - highest, 0, queries) * size,
            clamped(lesser(of_keys.end, keys) - lowest, 0, queries) * size};
  }
};

// What a block owns: a tile of a sequence's rows, or of its keys.
template <int kRank> struct Work {
  Sequence<kRank> sequence;
  Interval own;
};

// Each type is that of an array of indices, or Absent. Whatever those hold, no token lies outside
// its array.
template <int kRank, class QueryStart, class KeyStart, class Length, class Page> struct Sequences {
  using Found = Sequence<kRank>;
  static constexpr bool kIsPacked = kGiven<QueryStart>, kIsPaged = kGiven<Page>;
  // Whether a sequence has all the tokens of its arrays.
  static constexpr bool kIsWhole = !kIsPacked && !kIsPaged && !kGiven<Length>;

  Batches<kRank> batches;
  Divisor<u64> group, page_size;
  i64 count, key_heads, queries, keys, left, right, aligns_ends, pages;
  Matrices<const QueryStart, kRank> query_starts;
  Matrices<const KeyStart, kRank> key_starts;
  Matrices<const Length, kRank> lengths;
  Matrices<const Page, kRank> block_table;

  // The grid has `tiles` blocks for each head and each unpacked sequence. The last rows come first,
  // since under a causal mask they have the most keys. `own` may be empty.
  template <int kTile, bool kOwnsKeys> CKJIT_INLINE Work<kRank> work(u32 tiles) const {
    const u32 blocks = tiles * heads(), block = blockIdx.z * gridDim.x + blockIdx.x;
    if (block >= blocks) return {};
    return work<kTile, kOwnsKeys>(tiles, tile::gather_by_chiplet(block, blocks));
  }

  CKJIT_INLINE u32 heads() const { return u32(key_heads) * u32(kIsPacked ? 1 : count); }

  template <int kTile, bool kOwnsKeys> CKJIT_INLINE Work<kRank> work(u32 tiles, u32 number) const {
    int tile = kOwnsKeys ? number % tiles : tiles - 1 - number % tiles;
    u32 which = number / tiles / u32(key_heads);
    if constexpr (kIsPacked) {
      // Each sequence has a spare tile, so that its first follows from its start alone.
      const auto first_tile = [&](u32 sequence) -> int {
        const u32 rows = start(query_starts, sequence, queries) * u32(group.value);
        return (kOwnsKeys ? start(key_starts, sequence, keys) : rows) / kTile + sequence;
      };
      for (u32 last = count; which < last;) {
        const u32 middle = (which + last + 1) / 2;
        if (first_tile(middle) <= tile) which = middle;
        else last = middle - 1;
      }
      tile -= first_tile(which);
    }
    const auto found = sequence(which, number / tiles % u32(key_heads));
    const int extent = kOwnsKeys ? found.stored_keys : found.rows;
    return {found, {tile * kTile, lesser(extent, tile * kTile + kTile)}};
  }

  // The first element of a key or a value, or null if its page is out of range. The stride between
  // pages is the array's first of a batch.
  template <class Element> CKJIT_INLINE Element* paged(const Sequence<kRank>& of,
                                                       const Heads<Element, kRank>& array,
                                                       int key) const {
    const Divisor<u32> size = page_size.narrowed();
    const i64 page = read_or<i64>(block_table.at({of.batch, 0, size.quotient(key)}), 0, 0);
    return u64(page) < pages ? array.at({{page}}, of.key_head, size.remainder(key)) : nullptr;
  }

 private:
  template <class Index>
  CKJIT_INLINE int start(const Matrices<const Index, kRank>& starts, u32 which, i64 total) const {
    if constexpr (kGiven<Index>) {
      if (which > 0 && which <= count) return clamped<i64>(*starts.at({{}, 0, which}), 0, total);
    }
    return which == 0 ? 0 : total;
  }

  // Packed tokens past the last sequence are a further one, in which no query sees a key.
  CKJIT_INLINE Sequence<kRank> sequence(u32 which, int key_head) const {
    Sequence<kRank> found = {batches[which], group.narrowed(), key_head};
    int own_queries = queries;
    found.stored_keys = keys;
    if constexpr (kIsPacked) {
      found.first_query = start(query_starts, which, queries);
      own_queries =
          clamped<int>(start(query_starts, which + 1, queries) - found.first_query, 0, queries);
    }
    if constexpr (kGiven<KeyStart>) {
      found.first_key = start(key_starts, which, keys);
      found.stored_keys =
          clamped<int>(start(key_starts, which + 1, keys) - found.first_key, 0, keys);
    }
    found.keys = which < count ? found.stored_keys : 0;
    if constexpr (kGiven<Length>) {
      if (which < count) found.keys = clamped<i64>(*lengths.matrix(found.batch), 0, found.keys);
    }
    const int diagonal = aligns_ends ? found.keys - own_queries : 0;
    found.rows = own_queries * group.value;
    found.lowest = diagonal - left, found.highest = diagonal + right;
    return found;
  }
};

}  // namespace ckjit::attention
