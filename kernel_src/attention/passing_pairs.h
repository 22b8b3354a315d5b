// Two ways in which the backward pass's other tokens pass through shared memory, a first and a
// second tile at a time. Each is read both as an operand's rows and, turned, as its k. With
// kHasFacts, there is room for those of its tokens.
//
//   load(of_first, of_second)    starts loading the next pair
//   receive()                    makes that the one that is read, after the next barrier
//
// With kAlternates, `load` must follow that barrier. Without, another must precede `receive`.
#pragma once

#include "attention/gradients.h"
#include "attention/passing.h"

namespace ckjit::attention {

// `end` tokens of an array, which lie evenly apart.
template <class Input> struct TokenRun {
  static constexpr bool kIsPaged = false;
  const Input& array;
  decltype(array.tokens.data) start;
  int end;

  CKJIT_INLINE auto* at(int token) const { return start + token * array.tokens.row_stride; }
};

// Through registers, once for each way that a tile is read.
template <class Config, class FirstDepth, class SecondDepth, int kTokens, bool kHasFacts>
class StagedPairs {
  template <bool kTurned> using First = TokenTile<Config, FirstDepth, kTokens, kTurned>;
  template <bool kTurned> using Second = TokenTile<Config, SecondDepth, kTokens, kTurned>;
  static constexpr bool kGivesFirst = Config::kGivesFirst, kGivesSecond = Config::kGivesSecond;
  static constexpr int kAtSecond = First<false>::kBytes;
  static constexpr int kAtTurnedFirst = kAtSecond + kGivesFirst * Second<false>::kBytes;
  static constexpr int kAtTurnedSecond = kAtTurnedFirst + kGivesFirst * First<true>::kBytes;
  static constexpr int kAtFacts = kAtTurnedSecond + kGivesSecond * Second<true>::kBytes;

 public:
  static constexpr bool kAlternates = false;
  static constexpr int kBytes = kAtFacts + kHasFacts * kTokens * sizeof(RowFacts);

  CKJIT_INLINE StagedPairs(char* shared, FirstDepth first, i64 first_step, SecondDepth second,
                           i64 second_step)
      : first_(shared, first, first_step),
        second_(shared + kAtSecond, second, second_step),
        turned_first_(shared + kAtTurnedFirst, first, first_step),
        turned_second_(shared + kAtTurnedSecond, second, second_step) {}

  template <class Run> CKJIT_INLINE void load(const Run& of_first, const Run& of_second) {
    for_each_tile([&](auto& tokens, bool is_first) {
      const Run& run = is_first ? of_first : of_second;
      tokens.load(run.start, run.array.tokens.row_stride, run.end);
    });
  }

  CKJIT_INLINE void receive() {
    for_each_tile([](auto& tokens, bool) { tokens.store(); });
  }

  CKJIT_INLINE auto first() const { return first_.tile; }
  CKJIT_INLINE auto second() const { return second_.tile; }
  CKJIT_INLINE auto turned_first() const { return turned_first_.tile; }
  CKJIT_INLINE auto turned_second() const { return turned_second_.tile; }
  CKJIT_INLINE auto* facts() const { return reinterpret_cast<RowFacts*>(first().bytes + kAtFacts); }

 private:
  template <class Visit> CKJIT_INLINE void for_each_tile(Visit visit) {
    visit(first_, true);
    if (kGivesFirst) visit(second_, false), visit(turned_first_, true);
    if (kGivesSecond) visit(turned_second_, false);
  }

  First<false> first_;
  Second<false> second_;
  First<true> turned_first_;
  Second<true> turned_second_;
};

// A SharedTile of tokens, for an Mma that transposes as it reads. See TransposedTile.
template <class Mma, class Tile> struct TurnedView {
  static constexpr bool kIsTransposed = true;
  Tile tile;
  u32 first_row = 0;

  CKJIT_INLINE TurnedView below(u32 rows) const { return {tile, first_row + rows}; }
  CKJIT_INLINE TurnedView deeper(u32 k) const { return {tile.below(Mma::column_at(k)), first_row}; }
  CKJIT_INLINE char* at(u32 row, u32 k) const {
    return tile.at(Mma::column_at(k), first_row + row);
  }
};

// By asynchronous copies into two buffers in turn. The chips that have those also transpose as they
// read, so one copy serves both ways.
template <class Config, class FirstDepth, class SecondDepth, int kTokens, bool kHasFacts>
class CopiedPairs {
  using First = CopiedKeys<Config, FirstDepth, kTokens, false>;
  using Second = CopiedKeys<Config, SecondDepth, kTokens, false>;
  static constexpr int kAtSecond = 2 * First::kBytes, kAtFacts = kAtSecond + 2 * Second::kBytes;

 public:
  static constexpr bool kAlternates = true;
  static constexpr int kBytes = kAtFacts + kHasFacts * 2 * kTokens * sizeof(RowFacts);

  CKJIT_INLINE CopiedPairs(char* shared, FirstDepth first, i64, SecondDepth second, i64)
      : shared_(shared), first_depth_(first), second_depth_(second) {}

  template <class Run> CKJIT_INLINE void load(const Run& of_first, const Run& of_second) const {
    first_in(read_ ^ 1).fill(of_first, 0);
    second_in(read_ ^ 1).fill(of_second, 0);
  }

  CKJIT_INLINE void receive() {
    first_in(0).await();
    read_ ^= 1;
  }

  CKJIT_INLINE auto first() const { return as_read(first_in(0).tile); }
  CKJIT_INLINE auto second() const { return as_read(second_in(0).tile); }
  CKJIT_INLINE auto turned_first() const { return turned(first()); }
  CKJIT_INLINE auto turned_second() const { return turned(second()); }
  CKJIT_INLINE auto* facts() const {
    return reinterpret_cast<RowFacts*>(shared_ + kAtFacts) + read_ * kTokens;
  }

 private:
  CKJIT_INLINE First first_in(int buffer) const {
    return {shared_ + buffer * First::kBytes, first_depth_, 1};
  }
  CKJIT_INLINE Second second_in(int buffer) const {
    return {shared_ + kAtSecond + buffer * Second::kBytes, second_depth_, 1};
  }

  // As further rows of the first buffer, or NVIDIA would keep every swizzled offset in a register.
  template <class Tile> CKJIT_INLINE Tile as_read(Tile tile) const {
    return {tile.bytes, schedule::opaque(read_ * kTokens)};
  }

  template <class Tile> static CKJIT_INLINE auto turned(Tile tile) {
    return TurnedView<typename Config::Mma, Tile>{tile};
  }

  char* shared_;
  FirstDepth first_depth_;
  SecondDepth second_depth_;
  u32 read_ = 0;  // The buffer.
};

}  // namespace ckjit::attention
