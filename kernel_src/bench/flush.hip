// Evicts the caches by reading several times what they hold. Writing would leave dirty lines, and
// the next kernel would be charged for storing them.

__global__ void flush(ckjit::u32* words, ckjit::i64 count, ckjit::i64 step) {
  ckjit::u32 mixed = 0;
  const ckjit::i64 first = ckjit::i64(blockIdx.x) * blockDim.x + threadIdx.x;
#pragma unroll 4
  for (ckjit::i64 at = first; at < count; at += gridDim.x * blockDim.x) mixed += words[at * step];
  // The loads would be dropped if nothing could depend on them.
  if (mixed == 0x5eed1234u && first < count) words[first * step] = 0;
}
