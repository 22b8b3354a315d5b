// For an operation with no reduction. A thread takes a patch: kLines vectors of kWidth elements,
// which run along the result's innermost axis. ckjit/rows/patches.py packs it.
//
// With kTiled the lines are neighbours on a second axis, "across": the innermost one of an input
// that is transposed, or one along which an input repeats. Otherwise they are a block's width
// apart.
#pragma once

#include "common/axes.h"
#include "common/grid.h"

namespace ckjit::rows {

// How a patch lies in an array.
enum class Access {
  kAlong,     // Each line is a vector.
  kOneLine,   // All lines are the same vector.
  kAcross,    // The lines' elements at one place are a vector.
  kRepeated,  // Each line is one element.
  kGathered,
};

template <class Patches, int kWidth, int kLines> struct Patch {
  const Patches& patches;
  Array<typename Patches::Offsets, kLines> starts;  // A line that is not there repeats the first.
  int lines;

  // Returns a function of (line, i).
  template <int kArray, class Element> CKJIT_INLINE auto load(const Element* array) const {
    constexpr Access kAccess = Patches::access(kArray);
    const auto step = patches.element_steps[kArray];
    if constexpr (kAccess == Access::kAcross) {
      const auto vectors = array_of<kWidth>([&](int i) {
        return Vector<Element, kLines>::load(array + (starts[0][kArray] + i * step));
      });
      return [=](int line, int i) { return vectors[i].unpack()[line]; };
    } else {
      constexpr int kCount = kAccess == Access::kRepeated ? 1 : kWidth;
      constexpr int kLoads = kAccess == Access::kOneLine ? 1 : kLines;
      using Piece = Vector<Element, kCount>;
      const auto vectors = array_of<kLoads>([&](int line) {
        const Element* from = array + starts[line][kArray];
        const auto element = [&](int i) { return load_element(from + i * step); };
        if constexpr (kAccess == Access::kGathered) return Piece::pack(array_of<kCount>(element));
        else return Piece::load(from);
      });
      return [=](int line, int i) { return vectors[line % kLoads].unpack()[i % kCount]; };
    }
  }

  // Stores function(operand(line, i)...) in the first array.
  template <class Element, class Function, class... Operands>
  CKJIT_INLINE void store(Element* array, Function function, const Operands&... operands) const {
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const auto value = [&](int i) -> Element { return function(operands(line, i)...); };
      const auto packed = Vector<Element, kWidth>::pack(array_of<kWidth>(value));
      if (line == 0 || line < lines) packed.store(array + starts[line][0]);
    }
  }
};

// A kernel's first argument. kAccesses has one for each array, and the result's comes first.
template <class Offset, int kRank, int kThreads, int kWidth, int kLines, bool kTiled,
          Access... kAccesses>
struct Patches {
  static constexpr bool kNeverWaits = true;
  using Count = CountOf<Offset>;
  static constexpr int kArrays = sizeof...(kAccesses);
  // With kTiled two further strides count a patch's place along and across, since tiles overhang.
  using Places = Axes<Offset, kRank, kArrays + 2 * kTiled>;
  using Offsets = typename Places::Offsets;

  Places places;
  Array<Offset, kArrays> element_steps, line_steps;
  Count count;  // Of the patches, with kTiled, and otherwise of the vectors.
  Count vectors_along, lines_across;
  Count left_over;  // Elements after the last whole vector, where there is one axis.

  static CKJIT_INLINE constexpr Access access(int array) {
    constexpr Access kAll[] = {kAccesses...};
    return kAll[array];
  }

  template <class Visit> CKJIT_INLINE void for_each(Visit visit) const {
    await_earlier_kernels();
    admit_next_kernel();
    constexpr int kToABlock = kTiled ? kThreads : kThreads * kLines;
    for_each_piece<sizeof(Count) == 8>(count, Count(kToABlock), [&](Count first) {
      const Count index = first + threadIdx.x;
      if (index >= count) return;
      if constexpr (kTiled) visit_tiled(index, visit);
      else visit_flat(index, visit);
    });
    if constexpr (kRank == 1 && kWidth > 1 && !kTiled) {
      if (blockIdx.x > 0 || threadIdx.x >= left_over) return;
      const auto start = moved(places.offsets(count), element_steps, threadIdx.x);
      visit(Patch<Patches, 1, 1>{*this, {{start}}, 1});
    }
  }

 private:
  static CKJIT_INLINE Offsets moved(Offsets at, const Array<Offset, kArrays>& steps, int count) {
#pragma unroll
    for (int array = 0; array < kArrays; ++array) at[array] += count * steps[array];
    return at;
  }

  template <class Visit> CKJIT_INLINE void visit_flat(Count index, Visit visit) const {
    const int lines = lesser<Count>((count - index - 1) / kThreads + 1, kLines);
    const auto start = [&](int line) {
      return places.offsets(line < lines ? index + line * kThreads : index);
    };
    visit(Patch<Patches, kWidth, kLines>{*this, array_of<kLines>(start), lines});
  }

  template <class Visit> CKJIT_INLINE void visit_tiled(Count index, Visit visit) const {
    const Offsets corner = places.offsets(index);
    const Count along = corner[kArrays], across = corner[kArrays + 1];
    if (along >= vectors_along || across >= lines_across) return;
    const int lines = lesser<Count>(lines_across - across, kLines);
    const auto start = [&](int line) { return moved(corner, line_steps, line < lines ? line : 0); };
    visit(Patch<Patches, kWidth, kLines>{*this, array_of<kLines>(start), lines});
  }
};

}  // namespace ckjit::rows
