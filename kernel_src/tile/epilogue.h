// All that happens to a sum of products on its way to memory:
//
//   c = expression(activation(alpha * scale_a * scale_b * sum + beta * c + bias), inputs...)
//
// or, for a gated product:
//
//   c = expression(activation(alpha * scale_a * gate_sum) * (alpha * scale_a * scale_b * sum +
//   bias)
//                  + beta * c, inputs...)
//
// ckjit/products/epilogue.py defines a Fusion, with the activation and the expression, and packs
// the struct. Every member of it takes 8 bytes.
#pragma once

#include "common/activations.h"
#include "common/matrices.h"
#include "common/optional.h"

namespace ckjit::tile {

// How an array changes along a row of the result.
enum Along { kConstant, kInVectors, kStrided };

// A scale, a bias or an input, broadcast to the result's shape.
template <class Element, int kRank, bool kByRow, Along kAlong> struct Extra {
  Matrices<const Element, kRank> array;

  template <class Visit> CKJIT_INLINE void if_shared(const Place<kRank>& place, Visit visit) const {
    if constexpr (kGiven<Element> && (!kByRow || kAlong == kConstant)) visit(array.at(place));
  }

  template <class Real, int kCount>
  CKJIT_INLINE Array<Real, kCount> read(const Place<kRank>& place, Real if_absent = 0) const {
    if constexpr (kGiven<Element>) {
      const Element* row = array.matrix(place.batch) + (kByRow ? place.row * array.row_stride : 0);
      if constexpr (kAlong == kInVectors) {
        const auto loaded = Vector<Element, kCount>::load(row + place.column).unpack();
        return array_of<kCount>([&](int i) { return convert<Real>(loaded[i]); });
      } else {
        const i64 step = kAlong == kConstant ? 0 : array.column_stride;
        return array_of<kCount>(
            [&](int i) { return convert<Real>(load_element(row + (place.column + i) * step)); });
      }
    } else {
      return array_of<kCount>([&](int) { return if_absent; });
    }
  }
};

template <class Number> struct alignas(8) Scalar {
  Number value;

  template <class Place, class Visit> CKJIT_INLINE void if_shared(const Place&, Visit) const {}

  template <class Real, int kCount, class Place>
  CKJIT_INLINE Array<Real, kCount> read(const Place&) const {
    return array_of<kCount>([&](int) { return value; });
  }
};

// Reads each input in turn, then calls the expression with all of them.
template <class... Inputs> struct InputList {
  u64 unused;

  template <class Place, class Visit> CKJIT_INLINE void if_shared(const Place&, Visit) const {}

  template <class Fusion, class Place, class Real, int kCount, class... Read>
  CKJIT_INLINE auto express(const Place&, const Array<Real, kCount>& acc,
                            const Read&... read) const {
    return array_of<kCount>([&](int i) { return Fusion::express(acc[i], read[i]...); });
  }
};
template <class First, class... Rest> struct InputList<First, Rest...> {
  First first;
  InputList<Rest...> rest;

  template <class Place, class Visit>
  CKJIT_INLINE void if_shared(const Place& place, Visit visit) const {
    first.if_shared(place, visit);
    rest.if_shared(place, visit);
  }

  template <class Fusion, class Place, class Real, int kCount, class... Read>
  CKJIT_INLINE auto express(const Place& place, const Array<Real, kCount>& acc,
                            const Read&... read) const {
    return rest.template express<Fusion>(place, acc, read...,
                                         first.template read<Real, kCount>(place));
  }
};

// Its steps take kCount adjacent columns, all inside the result. More than one need C's rows to be
// whole, aligned vectors.
template <class Fusion, class Element, int kRank, class ScaleA, class ScaleB, class Bias,
          class... Inputs>
struct FusedEpilogue {
  using Real = typename Fusion::Real;
  using Out = Element;
  using At = Place<kRank>;
  template <class Operand> using Stack = Matrices<const Operand, kRank>;

  Batches<kRank> batches;
  Matrices<Out, kRank> c;
  Scalar<Real> alpha, beta;
  ScaleA scale_a;
  ScaleB scale_b;
  Bias bias;
  InputList<Inputs...> inputs;

  // Calls visit(address) for each array whose element here is shared by a row or a column.
  template <class Visit> CKJIT_INLINE void for_each_shared(const At& at, Visit visit) const {
    scale_a.if_shared(at, visit);
    scale_b.if_shared(at, visit);
    bias.if_shared(at, visit);
    inputs.if_shared(at, visit);
  }

  template <class Sum, int kCount>
  CKJIT_INLINE Array<Real, kCount> scaled(const At& at, const Array<Sum, kCount>& sums) const {
    const auto of_a = scale_a.template read<Real, kCount>(at, 1);
    const auto of_b = scale_b.template read<Real, kCount>(at, 1);
    return array_of<kCount>([&](int i) { return alpha.value * of_a[i] * of_b[i] * Real(sums[i]); });
  }

  // With beta 0 this must not be called: C may hold NaN.
  template <int kCount>
  CKJIT_INLINE Array<Real, kCount> with_c(const At& at, const Array<Real, kCount>& values) const {
    const auto previous = Vector<Out, kCount>::load(c.template at<(kCount > 1)>(at)).unpack();
    return array_of<kCount>(
        [&](int i) { return values[i] + beta.value * convert<Real>(previous[i]); });
  }

  template <int kCount>
  CKJIT_INLINE Array<Real, kCount> completed(const At& at,
                                             const Array<Real, kCount>& values) const {
    // Adding -0 changes nothing, so the compiler drops it.
    const auto added = bias.template read<Real, kCount>(at, -0.0f);
    const auto acc =
        array_of<kCount>([&](int i) { return Fusion::activate(values[i] + added[i]); });
    return inputs.template express<Fusion>(at, acc);
  }

  template <class Sum, int kCount>
  CKJIT_INLINE void store(const At& at, const Array<Sum, kCount>& sums) const {
    Array<Out, kCount> results;
    // Integers are finished in double, which is exact, but slow.
    if (!kIsFloat<Sum> && Fusion::kIsPlain && alpha.value == 1 && beta.value == 0) {
      results = array_of<kCount>([&](int i) { return convert<Out>(sums[i]); });
    } else {
      auto values = scaled(at, sums);
      if (beta.value != 0) values = with_c(at, values);
      values = completed(at, values);
      results = array_of<kCount>([&](int i) { return convert<Out>(values[i]); });
    }
    Vector<Out, kCount>::pack(results).store(c.template at<(kCount > 1)>(at));
  }

  // With a gate, this comes between `scaled` and `with_c`, and `expressed` replaces `completed`.
  template <class Sum, int kCount>
  CKJIT_INLINE Array<Real, kCount> gated(const At& at, const Array<Real, kCount>& values,
                                         const Array<Sum, kCount>& gate_sums) const {
    const auto of_a = scale_a.template read<Real, kCount>(at, 1);
    const auto added = bias.template read<Real, kCount>(at, -0.0f);
    return array_of<kCount>([&](int i) {
      return Fusion::activate(alpha.value * of_a[i] * Real(gate_sums[i])) * (values[i] + added[i]);
    });
  }

  template <int kCount>
  CKJIT_INLINE Array<Real, kCount> expressed(const At& at, const Array<Real, kCount>& acc) const {
    return inputs.template express<Fusion>(at, acc);
  }

  template <class Sum, int kCount>
  CKJIT_INLINE void store(const At& at, const Array<Sum, kCount>& sums,
                          const Array<Sum, kCount>& gate_sums) const {
    auto values = gated(at, scaled(at, sums), gate_sums);
    if (beta.value != 0) values = with_c(at, values);
    values = expressed(at, values);
    const auto results = array_of<kCount>([&](int i) { return convert<Out>(values[i]); });
    Vector<Out, kCount>::pack(results).store(c.template at<(kCount > 1)>(at));
  }

  // sums_of(0) gives the product's sums and, if there are two, sums_of(1) the gate's.
  template <int kProducts, class SumsOf>
  CKJIT_INLINE void store_products(const At& at, SumsOf sums_of) const {
    if constexpr (kProducts == 1) store(at, sums_of(0));
    else store(at, sums_of(0), sums_of(1));
  }
};

}  // namespace ckjit::tile
