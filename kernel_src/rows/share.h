// A thread's share of a row: kItems vectors of kWidth elements, interleaved with those of the
// row's other threads. A row longer than they hold together is taken in chunks.
//
// With kPeels a row may start and end anywhere. The elements before its first aligned vector and
// after its last are its edges, and a thread has at most one of them, as a further item.
#pragma once

#include "arch/schedule.h"
#include "common/axes.h"
#include "common/optional.h"
#include "rows/across_rows.h"

namespace ckjit::rows {

// How an array's offset changes along a row. What is known at compile time costs no instructions.
// With kAny a vector's elements are adjacent, with kRepeated they are one, and kGathered is the
// rest. With kAcrossRows a thread has single elements, which move as in rows/across_rows.h.
enum Step { kConstant, kUnit, kAny, kRepeated, kGathered, kAcrossRows };

template <class Tiling> struct Share {
  using Real = typename Tiling::Real;
  using Count = typename Tiling::Count;
  using Columns = typename Tiling::Columns;
  static constexpr int kItems = Tiling::kItems, kWidth = Tiling::kWidth;
  static constexpr bool kIsLoop = Tiling::kThreads == 1;  // As in rows/row_loop.h.
  static constexpr int kSharers = kIsLoop ? 16 : Tiling::kParts;
  static constexpr int kGap = kSharers * kWidth, kChunk = kGap * kItems;
  using Column = Choose<kIsLoop, u64, Count>;  // An index that may wrap does not vectorise.
  static constexpr bool kPeels = Tiling::kPeels;
  using Values = Array<Array<Real, kWidth>, kItems + kPeels>;

  const Columns& columns;
  typename Columns::Offsets row;
  Column first;  // This thread's first column.
  int left;      // The columns from there on, as far as the chunk goes. It may be 0 or less.
  Count edge;
  bool has_edge;

  CKJIT_INLINE bool has(int item) const {
    return item == kItems ? has_edge : item < Tiling::kSureItems || item * kGap < left;
  }

  // Calls visit(operand(item, i)...) for each element that this thread has.
  template <class Visit, class... Operands>
  CKJIT_INLINE void for_each(Visit visit, const Operands&... operands) const {
    CKJIT_UNROLL
    for (int item = 0; item < kItems; ++item) {
      if (!has(item)) continue;
      CKJIT_UNROLL
      for (int i = 0; i < kWidth; ++i) visit(at(operands, item, i)...);
    }
    if constexpr (kPeels) {
      if (has_edge) visit(at(operands, kItems, 0)...);
    }
  }

  // function(operand(item, i)...) at each of this thread's places.
  template <class Function, class... Operands>
  static CKJIT_INLINE Values map(Function function, const Operands&... operands) {
    Values values{};
    CKJIT_UNROLL
    for (int item = 0; item < kItems; ++item) {
      CKJIT_UNROLL
      for (int i = 0; i < kWidth; ++i) values[item][i] = function(at(operands, item, i)...);
    }
    if constexpr (kPeels) values[kItems][0] = function(at(operands, kItems, 0)...);
    return values;
  }

  // What was loaded, and is widened only when used: a use would wait for the load.
  template <class Element, int kCount> struct Loaded {
    Array<Vector<Element, kCount>, kItems> items;
    Vector<Element, 1> edge;
    CKJIT_INLINE Real operator()(int item, int i) const {
      return convert<Real>(item == kItems ? edge.unpack()[0] : items[item].unpack()[i % kCount]);
    }

    // The same, to be widened afresh. The compiler would otherwise keep the wide values of an
    // earlier use, in twice the registers.
    friend CKJIT_INLINE Loaded repacked(Loaded loaded) {
      if constexpr (sizeof(Element) < 4 && sizeof(Vector<Element, kCount>) >= 4) {
        constexpr int kWords = sizeof(loaded.items) / 4;
        const auto words = bit_cast<Array<u32, kWords>>(loaded.items);
        const auto hidden = array_of<kWords>([&](int i) { return schedule::opaque(words[i]); });
        loaded.items = bit_cast<decltype(loaded.items)>(hidden);
      }
      return loaded;
    }
  };

  struct Uniform {
    Real value;
    CKJIT_INLINE Real operator()(int, int) const { return value; }
    friend CKJIT_INLINE Uniform repacked(Uniform uniform) { return uniform; }
  };

  template <int kArray, class Element> using LoadedFrom =
      Choose<!kGiven<Element> || Tiling::step(kArray) == kConstant, Uniform,
             Loaded<Element, Tiling::step(kArray) == kRepeated ? 1 : kWidth>>;

  // An operand that is true in one column.
  CKJIT_INLINE auto is_in(Count column) const {
    const Count from_first = column - first;
    const bool is_edge = column == edge;
    return
        [=](int item, int i) { return item == kItems ? is_edge : from_first == item * kGap + i; };
  }

  // kOnce is for an array that no other row reads.
  template <int kArray, bool kOnce, class Element>
  CKJIT_INLINE auto load(const Element* array, Real if_absent = 0) const {
    constexpr Step kStep = Tiling::step(kArray);
    if constexpr (!kGiven<Element>) return Uniform{if_absent};
    else if constexpr (kStep == kConstant) {
      const bool has_any = has(0) || (kPeels && has_edge);
      return Uniform{has_any ? convert<Real>(load_element(array + row[kArray])) : 0};
    } else if constexpr (kStep == kAcrossRows) {
      return load_across_rows<kArray>(array);
    } else {
      constexpr int kCount = kStep == kRepeated ? 1 : kWidth;
      using Piece = Vector<Element, kCount>;
      Loaded<Element, kCount> loaded{};
      CKJIT_UNROLL
      for (int item = 0; item < kItems; ++item) {
        // AMD's compiler waits for a short load at the end of its branch, so that reads anyway.
        constexpr bool kReadsAnyway = sizeof(Piece) < 4 && kItems > 1;
        if (!has(item) && !kReadsAnyway) continue;
        const Element* from = has(item) ? address<kArray>(array, item) : array + row[kArray];
        if constexpr (kStep == kGathered) {
          const auto step = columns.axes[0].strides[kArray];
          const auto element = [&](int i) { return load_element(from + i * step); };
          loaded.items[item] = Piece::pack(array_of<kCount>(element));
        } else if constexpr (kOnce && Tiling::kSparesCache && kCount > 1 && sizeof(Piece) <= 16) {
          loaded.items[item] = Piece::stream(from);
        } else {
          loaded.items[item] = Piece::load(from);
        }
      }
      if constexpr (kPeels) {
        if (has_edge) loaded.edge = Vector<Element, 1>::load(address<kArray>(array, kItems));
      }
      return loaded;
    }
  }

  template <int kArray, class Element>
  CKJIT_INLINE void store(Element* array, const Values& values, bool row_exists) const {
    if constexpr (Tiling::step(kArray) == kAcrossRows) {
      store_across_rows<kArray>(array, values, row_exists);
    } else if constexpr (kGiven<Element>) {
      if (!row_exists) return;
      CKJIT_UNROLL
      for (int item = 0; item < kItems; ++item) {
        const auto narrow =
            array_of<kWidth>([&](int i) { return convert<Element>(values[item][i]); });
        const auto packed = Vector<Element, kWidth>::pack(narrow);
        if (has(item)) packed.store(address<kArray>(array, item));
      }
      if constexpr (kPeels) {
        if (has_edge) *address<kArray>(array, kItems) = convert<Element>(values[kItems][0]);
      }
    }
  }

 private:
  using Lanes = AcrossRows<Tiling::kStride>;

  static CKJIT_INLINE Real at(const Values& values, int item, int i) { return values[item][i]; }
  static CKJIT_INLINE Real at(Real scalar, int, int) { return scalar; }
  template <class Operand> static CKJIT_INLINE auto at(const Operand& operand, int item, int i) {
    return operand(item, i);
  }

  template <int kArray, class Element>
  CKJIT_INLINE Loaded<Element, 1> load_across_rows(const Element* array) const {
    using Piece = Vector<Element, kRowsInVector>;
    const auto pieces = array_of<kItems / kRowsInVector>([&](int piece) {
      const int item = piece * kRowsInVector + Lanes::row_in_vector();
      return has(item) ? Piece::load(across_rows<kArray>(array, item)) : Piece{};
    });
    const auto own = array_of<kItems / kRowsInVector>(
        [&](int piece) { return Lanes::transposed(pieces[piece]); });
    return {bit_cast<Array<Vector<Element, 1>, kItems>>(own), {}};
  }

  template <int kArray, class Element>
  CKJIT_INLINE void store_across_rows(Element* array, const Values& values, bool exists) const {
    CKJIT_UNROLL
    for (int first = 0; first < kItems; first += kRowsInVector) {
      const auto own = Vector<Element, kRowsInVector>::pack(
          array_of<kRowsInVector>([&](int i) { return convert<Element>(values[first + i][0]); }));
      const auto piece = Lanes::transposed(own);
      const int item = first + Lanes::row_in_vector();
      if (exists && has(item)) piece.store(across_rows<kArray>(array, item));
    }
  }

  template <int kArray, class Element>
  CKJIT_INLINE Element* across_rows(Element* array, int item) const {
    const auto top = row[kArray] - Lanes::row_in_vector();
    return array + (top + columns.offsets(first + item * kGap)[kArray]);
  }

  template <int kArray, class Element>
  CKJIT_INLINE Element* address(Element* array, int item) const {
    const Column from = item == kItems ? edge : first;
    const int further = item == kItems ? 0 : item * kGap;
    if constexpr (Tiling::step(kArray) == kUnit) return array + row[kArray] + from + further;
    else return array + row[kArray] + columns.offsets(from + further)[kArray];
  }
};

template <int kArray, bool kOnce = true, class Tiling, class Element>
CKJIT_INLINE auto load(const Share<Tiling>& mine, const Element* array,
                       typename Tiling::Real if_absent = 0) {
  return mine.template load<kArray, kOnce>(array, if_absent);
}

}  // namespace ckjit::rows
