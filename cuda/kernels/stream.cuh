// What the kernels for a few rows share. A block streams some rows of weights once, from memory
// into its multipliers. Its warps split the inputs, and their partial sums meet in shared memory.
//
// The weight rows are two halves. In a gated job they are gate and up of the same outputs, so the
// block can gate them; otherwise they are just twice as many outputs.
#ifndef SLUICE_CUDA_KERNELS_STREAM_CUH_
#define SLUICE_CUDA_KERNELS_STREAM_CUH_

#include <algorithm>

#include "cuda/kernels/activate.cuh"
#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/ptx.cuh"

namespace sluice::cuda {

// A block's share of a job: kRows tokens, and 2 * kHalf rows of weights. Past the end of the tokens
// or of the outputs, the last one stands in, and its results are dropped.
template <int kHalf, int kRows>
class StreamTile {
 public:
  // What a warp leaves in shared memory.
  using Sums = float[kRows][2 * kHalf];

  // `steps` is how many pieces the inputs can be shared out in. A warp has `warp_bytes` of shared
  // memory, which start with its Sums.
  static void Queue(void (*kernel)(StreamJob), const StreamJob& job, size_t steps,
                    size_t most_warps, size_t warp_bytes, const Device& device,
                    cudaStream_t stream) {
    const size_t blocks =
        DivCeil(job.out.cols, job.gated ? kHalf : 2 * kHalf) * DivCeil(job.out.rows, kRows);
    // Few blocks need all the warps that they can get, to keep enough loads in flight. Many run in
    // waves, whose ends overlap better if the blocks are smaller.
    size_t warps = blocks <= 2 * device.multiprocessors ? most_warps : 8;
    warps = std::clamp<size_t>(std::min(warps, steps), 1, most_warps);
    Launch(kernel, {blocks, warps * kWarp, warps * warp_bytes, device.has_early_start}, job,
           stream);
  }

  // Blocks that share weights are neighbours, so all but one of them read from L2.
  SLUICE_DEVICE explicit StreamTile(const StreamJob& job) : job_(job) {
    const auto groups = kRows == 1 ? 1 : static_cast<unsigned>((job.out.rows + kRows - 1) / kRows);
    first_row_ = blockIdx.x % groups * kRows;
    first_output_ = size_t{blockIdx.x / groups} * (job.gated ? kHalf : 2 * kHalf);
  }

  // Token `r`'s row of x.
  SLUICE_DEVICE size_t Row(unsigned r) const { return Least(first_row_ + r, job_.out.rows - 1); }

  // Weight row `i`'s layer, and its row there.
  SLUICE_DEVICE const Layer& LayerOf(unsigned i) const { return job_.layers[i / kHalf]; }
  SLUICE_DEVICE size_t Output(unsigned i) const {
    return Least(first_output_ + (job_.gated ? i % kHalf : i), job_.out.cols - 1);
  }

  static SLUICE_DEVICE std::byte* Shared(unsigned warp, size_t warp_bytes) {
    return ptx::DynamicShared() + warp * warp_bytes;
  }
  static SLUICE_DEVICE Sums& SumsOf(unsigned warp, size_t warp_bytes = sizeof(Sums)) {
    return *reinterpret_cast<Sums*>(Shared(warp, warp_bytes));
  }

  // Once each warp has written its Sums: adds them up, and stores the results.
  SLUICE_DEVICE void Finish(size_t warp_bytes = sizeof(Sums)) const {
    __syncthreads();
    for (unsigned at = threadIdx.x; at < kRows * 2 * kHalf; at += blockDim.x) {
      const unsigned r = at / (2 * kHalf);
      const unsigned i = at % (2 * kHalf);
      const size_t row = first_row_ + r;
      const size_t output = first_output_ + i;
      if (row >= job_.out.rows || output >= job_.out.cols || (job_.gated && i >= kHalf)) continue;

      const auto total = [&](unsigned weight_row) {
        float sum = 0;
        for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) {
          sum += SumsOf(warp, warp_bytes)[r][weight_row];
        }
        const float* bias = LayerOf(weight_row).bias;
        return bias != nullptr ? sum + bias[output] : sum;
      };
      float value[] = {total(i)};
      const float up[] = {job_.gated ? total(kHalf + i) : 1};
      Gate(job_.f, job_.gating, value, up);
      StoreAny(job_.within_bf16 ? WithinBf16(value[0]) : value[0], job_.out, row, output);
    }
  }

 private:
  const StreamJob& job_;
  size_t first_row_;
  size_t first_output_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_STREAM_CUH_
