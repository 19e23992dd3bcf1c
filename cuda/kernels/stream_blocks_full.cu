// stream_blocks.cuh at full precision: exactly decoded weights, times unrounded inputs.

#include "cuda/kernels/stream_blocks.cuh"

namespace sluice::cuda {
namespace {

// One token's inputs for a strip, as they are.
template <class F>
struct FloatInputs {
  static constexpr unsigned kStretch = 32;
  static constexpr size_t SpareRegisters(int /*rows*/) { return 48; }

  SLUICE_DEVICE void Set(unsigned lane, const float (&own)[kOwnInputs]) {
    fours[2 * lane] = Rounded<F32, 4>(own);
    fours[2 * lane + 1] = Rounded<F32, 4>(own + 4);
  }

  template <int kRows>
  static SLUICE_DEVICE void Add(const Run<F>& run, unsigned index, const FloatInputs* x,
                                float (&sums)[kRows]) {
    // Short chains of sums keep the rounding error down, and four hide each other's latency.
    constexpr int kChains = 4 / kRows;
    float part[kRows][kChains] = {};
#pragma unroll
    for (unsigned quad = 0; quad < Run<F>::kQuads; ++quad) {
      float weights[4];
#pragma unroll
      for (unsigned i = 0; i < 4; ++i) weights[i] = run.Exactly(run.quads[quad], i);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Chunk<F32, 4> four = x[r].fours[index * Run<F>::kQuads + quad];
#pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
          part[r][i % kChains] = __fmaf_rn(weights[i], four[i], part[r][i % kChains]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kRows * kChains; ++i) sums[i / kChains] += part[i / kChains][i % kChains];
  }

  Chunk<F32, 4> fours[kStripInputs / 4];
};

}  // namespace

void QueueStreamBlocksFull(const StreamJob& job, const Device& device, cudaStream_t stream) {
  QueueStreamBlocks<FloatInputs>(job, device, stream);
}

}  // namespace sluice::cuda
