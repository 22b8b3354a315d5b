// What the norms with a weight for each channel share: batchnorm and groupnorm, both ways.
#pragma once

#include "common/activations.h"
#include "common/optional.h"
#include "rows/walk.h"

namespace ckjit::rows {

template <class Real> struct Element {
  Real x, dy, residual;
};

// The arrays of x's shape that a kernel reads. Only those that are given have strides.
template <class Real, class X, class Dy, class Residual> struct Operands {
  const X* x;
  const Dy* dy;
  const Residual* residual;

  template <int kWidth> struct Loaded {
    Vector<X, kWidth> x;
    Vector<Dy, kWidth> dy;
    Vector<Residual, kWidth> residual;
    CKJIT_INLINE Element<Real> operator[](int i) const {
      return {widened(x, i), widened(dy, i), widened(residual, i)};
    }
  };

  template <int kFirst, class Offsets> CKJIT_INLINE Operands moved(const Offsets& by) const {
    Operands there{x + by[kFirst], dy, residual};
    if constexpr (kGiven<Dy>) there.dy += by[kFirst + 1];
    if constexpr (kGiven<Residual>) there.residual += by[kFirst + 1 + kGiven<Dy>];
    return there;
  }

  template <int kWidth, bool kOnce = false> CKJIT_INLINE Loaded<kWidth> load() const {
    return {vector<kWidth, kOnce>(x), vector<kWidth, kOnce>(dy), vector<kWidth, kOnce>(residual)};
  }

 private:
  template <int kWidth, bool kOnce, class Number>
  static CKJIT_INLINE Vector<Number, kWidth> vector(const Number* from) {
    if constexpr (kGiven<Number>) return Input<Number, kOnce>{from}.template load<kWidth>();
    else return Vector<Number, kWidth>();
  }

  // Adding -0 changes nothing, so the compiler drops it.
  template <class Number, int kWidth>
  static CKJIT_INLINE Real widened(const Vector<Number, kWidth>& vector, int i) {
    if constexpr (kGiven<Number>) return convert<Real>(vector.unpack()[i]);
    else return -0.0f;
  }
};

// One channel's formula. The mean is subtracted first: folded into the bias, a large one would
// cost precision.
template <class Real, Real (*kActivation)(Real)> struct Normalise {
  Real mean, scale, bias;
  CKJIT_INLINE Real operator()(Element<Real> it) const {
    return kActivation((it.x - mean) * scale + bias + it.residual);
  }
};

// The gradient before the activation, whose derivative is kSlope.
template <class Real, Real (*kSlope)(Real)> struct InnerGradient {
  Normalise<Real, kSlope> slope;
  CKJIT_INLINE Real operator()(Element<Real> it) const { return it.dy * slope(it); }
};

// dx, and then the residual's gradient. `scale` includes the weight, and so do the sums behind
// `shift` and `tilt`.
template <class Real, Real (*kSlope)(Real)> struct InputGradient {
  InnerGradient<Real, kSlope> inner;
  Real shift, tilt;
  CKJIT_INLINE Array<Real, 2> operator()(Element<Real> it) const {
    const Real dy = inner(it);
    return {{dy * inner.slope.scale - shift - (it.x - inner.slope.mean) * tilt, dy}};
  }
};

// The source of a reduction by GradientSums, at kOutputs adjacent outputs. Its dy is the gradient
// before the activation.
template <class Arrays, class Inner, int kOutputs> struct GradientsAt {
  Arrays arrays;
  Array<Inner, kOutputs> inner;

  template <class Offsets> CKJIT_INLINE GradientsAt moved(const Offsets& by) const {
    return {arrays.template moved<kFirstInput>(by), inner};
  }
  template <int kWidth> CKJIT_INLINE auto load() const { return arrays.template load<kWidth>(); }
  // The planner gives vectors only if the arrays are aligned alike.
  template <int kWidth> CKJIT_INLINE int lead() const { return lead_of<kWidth>(arrays.x); }
};

template <int kWidth, class Arrays, class Inner, int kOutputs, class Loaded>
CKJIT_INLINE auto unpacked(const GradientsAt<Arrays, Inner, kOutputs>& source,
                           const Loaded& loaded) {
  return array_of<kWidth>([&](int i) {
    auto it = loaded[i];
    it.dy = source.inner[i % kOutputs](it);
    return it;
  });
}

// inner_of(output) is an InnerGradient. If it reads anything, the reduction is not regrouped.
template <class Arrays, class InnerOf> struct Gradients {
  Arrays arrays;
  InnerOf inner_of;
};

template <int kOutputs, class Arrays, class InnerOf, class Offsets>
CKJIT_INLINE auto at_outputs(const Gradients<Arrays, InnerOf>& source, const Offsets& at) {
  return GradientsAt<Arrays, decltype(source.inner_of(0)), kOutputs>{
      source.arrays.template moved<kFirstInput>(at),
      array_of<kOutputs>([&](int i) { return source.inner_of(at[kOut] + i); })};
}

}  // namespace ckjit::rows
