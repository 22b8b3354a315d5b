// What the forward pass does once for each channel.
#pragma once

#include "common/moments.h"
#include "common/optional.h"

namespace ckjit::batchnorm {

template <class Element> struct Running {
  Element* values;
  i64 step;

  template <class Real> CKJIT_INLINE Real blended(i64 channel, Real value, Real momentum) const {
    return (1 - momentum) * read_or(values, channel * step, Real(0)) + momentum * value;
  }
  template <class Real> CKJIT_INLINE void store(i64 channel, Real value) const {
    if constexpr (kGiven<Element>) values[channel * step] = convert<Element>(value);
  }
};

template <class Real, class RunningMean, class RunningVariance> struct Statistics {
  Real *mean, *inv_std;
  Running<RunningMean> running_mean;
  Running<RunningVariance> running_var;
  Real eps, momentum, running_ddof;

  CKJIT_INLINE Real inverse_deviation(const Moments<Real>& moments) const {
    return inverse_root(moments.variance() + eps);
  }

  CKJIT_INLINE void record(i64 channel, const Moments<Real>& moments) const {
    // Both are read before anything is stored, so that the two loads overlap.
    const Real new_mean = running_mean.blended(channel, moments.mean, momentum);
    const Real new_variance =
        running_var.blended(channel, moments.variance(running_ddof), momentum);
    mean[channel] = moments.count > 0 ? moments.mean : not_a_number();
    inv_std[channel] = inverse_deviation(moments);
    if (moments.count == 0) return;
    running_mean.store(channel, new_mean);
    running_var.store(channel, new_variance);
  }
};

}  // namespace ckjit::batchnorm
