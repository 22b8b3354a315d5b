// A softmax of each row, one block to a row. ckjit's header merges across waves of either size.
#include "common/block_reduce.h"

struct Largest {
  static __device__ float merge(float a, float b) { return fmaxf(a, b); }
};
struct Total {
  static __device__ float merge(float a, float b) { return a + b; }
};

template <typename T, int BLOCK = 256>
__global__ void softmax(const T* x, T* y, int length, float temperature) {
  const long long row = (long long)blockIdx.x * length;
  const auto logit = [&](int i) {
    const float value = float(x[row + i]);
    return LOGIT;
  };

  float largest = logit(0);
  for (int i = threadIdx.x; i < length; i += BLOCK) largest = fmaxf(largest, logit(i));
  largest = ckjit::merge_in_block<Largest, BLOCK>(largest, BLOCK);

  float total = 0;
  for (int i = threadIdx.x; i < length; i += BLOCK) total += expf(logit(i) - largest);
  total = ckjit::merge_in_block<Total, BLOCK>(total, BLOCK);

  for (int i = threadIdx.x; i < length; i += BLOCK)
    y[row + i] = T(expf(logit(i) - largest) / total);
}
