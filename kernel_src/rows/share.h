// A thread's share of a row: kItems vectors of kWidth elements, interleaved with those of the
// row's other threads. A row longer than they hold together is taken in chunks.
#pragma once

#include "common/axes.h"
#include "common/optional.h"

namespace ckjit::rows {

// How an array's offset changes along a row. What is known at compile time costs no instructions.
enum Step { kConstant, kUnit, kAny };

template <class Tiling> struct Share {
  using Real = typename Tiling::Real;
  using Count = typename Tiling::Count;
  using Columns = typename Tiling::Columns;
  static constexpr int kItems = Tiling::kItems, kWidth = Tiling::kWidth;
  static constexpr int kGap = Tiling::kParts * kWidth, kChunk = kGap * kItems;
  using Values = Array<Array<Real, kWidth>, kItems>;

  const Columns& columns;
  typename Columns::Offsets row;
  Count first;  // This thread's first column.
  int left;     // The columns from there on, as far as the chunk goes. It may be 0 or less.

  CKJIT_INLINE bool has(int item) const { return item < Tiling::kSureItems || item * kGap < left; }

  // What was loaded, and is widened only when used: a use would wait for the load.
  template <class Element, int kCount> struct Loaded {
    Array<Vector<Element, kCount>, kItems> items;
    CKJIT_INLINE Real operator()(int item, int i) const {
      return convert<Real>(items[item].unpack()[i % kCount]);
    }
  };

  struct Uniform {
    Real value;
    CKJIT_INLINE Real operator()(int, int) const { return value; }
  };

  // kOnce is for an array that no other row reads.
  template <int kArray, bool kOnce, class Element>
  CKJIT_INLINE auto load(const Element* array, Real if_absent = 0) const {
    if constexpr (!kGiven<Element>) return Uniform{if_absent};
    else if constexpr (Tiling::step(kArray) == kConstant) {
      return Uniform{has(0) ? convert<Real>(load_element(array + row[kArray])) : 0};
    } else {
      using Piece = Vector<Element, kWidth>;
      Loaded<Element, kWidth> loaded{};
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        // AMD's compiler waits for a short load at the end of its branch, so that reads anyway.
        constexpr bool kReadsAnyway = sizeof(Piece) < 4 && kItems > 1;
        if (!has(item) && !kReadsAnyway) continue;
        const Element* from = has(item) ? address<kArray>(array, item) : array + row[kArray];
        if constexpr (kOnce && Tiling::kSparesCache && kWidth > 1 && sizeof(Piece) <= 16)
          loaded.items[item] = Piece::stream(from);
        else loaded.items[item] = Piece::load(from);
      }
      return loaded;
    }
  }

  template <int kArray, class Element>
  CKJIT_INLINE void store(Element* array, const Values& values) const {
    if constexpr (kGiven<Element>) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const auto narrow =
            array_of<kWidth>([&](int i) { return convert<Element>(values[item][i]); });
        const auto packed = Vector<Element, kWidth>::pack(narrow);
        if (has(item)) packed.store(address<kArray>(array, item));
      }
    }
  }

  // function(operand(item, i)...) at each of this thread's places.
  template <class Function, class... Operands>
  static CKJIT_INLINE Values map(Function function, const Operands&... operands) {
    Values values;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[item][i] = function(at(operands, item, i)...);
    }
    return values;
  }

 private:
  static CKJIT_INLINE Real at(const Values& values, int item, int i) { return values[item][i]; }
  static CKJIT_INLINE Real at(Real scalar, int, int) { return scalar; }
  template <class Operand> static CKJIT_INLINE Real at(const Operand& operand, int item, int i) {
    return operand(item, i);
  }

  template <int kArray, class Element>
  CKJIT_INLINE Element* address(Element* array, int item) const {
    if constexpr (Tiling::step(kArray) == kAny) {
      return array + row[kArray] + columns.offsets(first + item * kGap)[kArray];
    } else {
      return array + row[kArray] + first + item * kGap;
    }
  }
};

template <int kArray, bool kOnce = true, class Tiling, class Element>
CKJIT_INLINE auto load(const Share<Tiling>& mine, const Element* array,
                       typename Tiling::Real if_absent = 0) {
  return mine.template load<kArray, kOnce>(array, if_absent);
}

}  // namespace ckjit::rows
