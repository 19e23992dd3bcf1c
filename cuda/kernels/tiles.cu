// A layer's product for many rows, where cuBLASLt is missing or declines. A block computes 64 x 64
// sums through shared memory, 4 x 4 in each thread, all in f32.

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kSide = 64;
constexpr unsigned kOwn = 4;
constexpr unsigned kThreads = (kSide / kOwn) * (kSide / kOwn);
constexpr unsigned kDepth = 16;

// Sums restart from zero this often, so that rounding error grows slowly with the inputs.
constexpr size_t kSpan = 256;

// [input][row]. The padding spreads a column over the banks, and keeps rows aligned.
using Slice = float[kDepth][kSide + 4];

struct TileJob {
  Matrix x;
  Matrix weights;
  Matrix sums;
  bool accumulate;
};

// Neighbouring threads read neighbouring inputs. Whatever is outside the matrix is zero.
SLUICE_DEVICE void FetchSlice(const Matrix& m, size_t first_row, size_t first_col, Slice& slice) {
  const unsigned k = threadIdx.x % kDepth;
#pragma unroll
  for (unsigned pass = 0; pass < kSide; pass += kThreads / kDepth) {
    const unsigned r = pass + threadIdx.x / kDepth;
    const bool inside = first_row + r < m.rows && first_col + k < m.cols;
    slice[k][r] = inside ? LoadAny(m, first_row + r, first_col + k) : 0;
  }
}

__global__ void __launch_bounds__(kThreads) Tiles(const TileJob job) {
  __shared__ __align__(16) Slice tokens;
  __shared__ __align__(16) Slice weights;
  // Blocks that share weights are neighbours.
  const auto down = static_cast<unsigned>((job.sums.rows + kSide - 1) / kSide);
  const size_t first_row = size_t{blockIdx.x % down} * kSide;
  const size_t first_output = size_t{blockIdx.x / down} * kSide;
  const unsigned own_row = threadIdx.x / (kSide / kOwn) * kOwn;
  const unsigned own_output = threadIdx.x % (kSide / kOwn) * kOwn;

  float totals[kOwn][kOwn] = {};
  for (size_t span = 0; span < job.x.cols; span += kSpan) {
    float sums[kOwn][kOwn] = {};
    for (size_t input = span; input < span + kSpan && input < job.x.cols; input += kDepth) {
      FetchSlice(job.x, first_row, input, tokens);
      FetchSlice(job.weights, first_output, input, weights);
      __syncthreads();
#pragma unroll
      for (unsigned k = 0; k < kDepth; ++k) {
        const auto a = Chunk<F32, kOwn>::Load(reinterpret_cast<F32::T*>(&tokens[k][own_row]));
        const auto b = Chunk<F32, kOwn>::Load(reinterpret_cast<F32::T*>(&weights[k][own_output]));
#pragma unroll
        for (unsigned i = 0; i < kOwn * kOwn; ++i) {
          sums[i / kOwn][i % kOwn] = __fmaf_rn(a[i / kOwn], b[i % kOwn], sums[i / kOwn][i % kOwn]);
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (unsigned i = 0; i < kOwn * kOwn; ++i)
      totals[i / kOwn][i % kOwn] += sums[i / kOwn][i % kOwn];
  }

  const size_t output = first_output + own_output;
#pragma unroll
  for (unsigned r = 0; r < kOwn; ++r) {
    const size_t row = first_row + own_row + r;
    if (row < job.sums.rows && output < job.sums.cols) {
      const size_t count = job.sums.cols - output;
      const auto old = Fetch<F32, kOwn>(At<F32>(job.sums, row, output), job.accumulate ? count : 0);
#pragma unroll
      for (unsigned i = 0; i < kOwn; ++i) totals[r][i] += old[i];
      Store<F32>(totals[r], count, At<F32>(job.sums, row, output));
    }
  }
}

}  // namespace

void QueueTiles(const Matrix& x, const Matrix& weights, const Matrix& sums, bool accumulate,
                cudaStream_t stream) {
  const size_t blocks = DivCeil(sums.rows, kSide) * DivCeil(sums.cols, kSide);
  Launch(Tiles, {blocks, kThreads}, TileJob{x, weights, sums, accumulate}, stream);
}

}  // namespace sluice::cuda
