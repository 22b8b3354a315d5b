// Each channel's parameters, and the statistics of its group in each sample.
#pragma once

#include "rows/channels.h"

namespace ckjit::groupnorm {

template <class Element> struct Table {
  const Element* values;
  i64 sample_step, step;

  template <class Real> CKJIT_INLINE Real at(i64 sample, i64 index, Real if_absent) const {
    return read_or(values, sample * sample_step + index * step, if_absent);
  }
};

template <class Real, class Weight, class Bias, class Mean, class Inverse> struct Groups {
  Table<Weight> weights;
  Table<Bias> biases;
  Table<Mean> means;
  Table<Inverse> inverses;
  u64 size, size_multiplier, size_shift;  // A Divisor<u32>: the channels of a group.

  struct Channel {
    u32 group;
    Real mean, inverse, weight, bias;

    template <Real (*kActivation)(Real)> CKJIT_INLINE auto formula() const {
      return rows::Normalise<Real, kActivation>{mean, inverse * weight, bias};
    }
  };

  CKJIT_INLINE Channel of(u32 channel, i64 sample) const {
    const Divisor<u32> divisor{u32(size), u32(size_multiplier), u32(size_shift)};
    const u32 group = divisor.quotient(channel);
    return {group, means.at(sample, group, Real(0)), inverses.at(sample, group, Real(1)),
            weights.at(0, channel, Real(1)), biases.at(0, channel, Real(0))};
  }
};

}  // namespace ckjit::groupnorm
