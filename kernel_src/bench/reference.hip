// Plain fp64 arithmetic on strided arrays, with which results are checked. It shares no code with
// the operations. ckjit/bench/on_device.py lists the terms and the folds in this order.

enum Term {
  kFirst,
  kSum,
  kDifference,
  kProduct,
  kQuotient,
  kMagnitude,
  kRoot,
  kExp,
  kLog,
  kPlaceIfEqual
};
enum Fold { kAdd, kMultiply, kLeast, kGreatest };

__device__ double term_of(int term, double x, double y, long long place) {
  if (term == kProduct) return x * y;
  if (term == kSum) return x + y;
  if (term == kDifference) return x - y;
  if (term == kQuotient) return x / y;
  if (term == kMagnitude) return fabs(x);
  if (term == kRoot) return sqrt(x);
  if (term == kExp) return exp(x);
  if (term == kLog) return log(x);
  if (term == kPlaceIfEqual) return x == y ? double(place) : 1e300;
  return x;
}

__device__ double folded(int fold, double total, double value) {
  if (fold == kAdd) return total + value;
  if (fold == kMultiply) return total * value;
  return (fold == kLeast ? value < total : value > total) ? value : total;
}

// Each row of `axes` is a size, then its steps in x and in y. The first row is the folded axis,
// which `parts` threads share. The rest are those of `out`, the fastest first, after the parts.
__global__ void reference(const double* x, const double* y, double* out, const long long* axes,
                          int rank, long long count, long long parts, int term, int fold) {
  const long long threads = static_cast<long long>(gridDim.x) * blockDim.x;
  for (long long index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += threads) {
    long long rest = index / parts, in_x = 0, in_y = 0;
    for (const long long* axis = axes + 3; axis < axes + 3 * rank; axis += 3) {
      in_x += rest % axis[0] * axis[1];
      in_y += rest % axis[0] * axis[2];
      rest /= axis[0];
    }
    const long long length = axes[0], x_step = axes[1], y_step = axes[2];
    double total = 0;
    for (long long place = index % parts; place < length; place += parts) {
      const double value = term_of(term, x[in_x + place * x_step], y[in_y + place * y_step], place);
      total = place < parts ? value : folded(fold, total, value);
    }
    out[index] = total;
  }
}
