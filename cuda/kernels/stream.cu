// A layer for a few rows. A block streams two rows of weights once, from memory into its
// multiply-adds: gate and up for one output, which it then gates, or else two neighbouring outputs.
// The tokens come from L1.

#include "cuda/kernels/activate.cuh"
#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 128;
constexpr int kMostRows = 4;

SLUICE_DEVICE size_t Below(size_t index, size_t count) { return index < count ? index : count - 1; }

SLUICE_DEVICE float Biased(float sum, const float* bias, size_t output) {
  return bias != nullptr ? sum + bias[output] : sum;
}

// Asks for kChunks of both rows of weights before it uses any, as memory is slow to answer.
template <class W, class X, int kChunks, int kRows>
SLUICE_DEVICE void AccumulateChunks(const typename W::T* (&weights)[2],
                                    const typename X::T* (&x)[kRows], size_t first,
                                    float (&sums)[kRows][2]) {
  constexpr int kValues = kLanes<W>;
  Chunk<W, kValues> loaded[kChunks][2];
#pragma unroll
  for (int i = 0; i < 2 * kChunks; ++i) {
    loaded[i / 2][i % 2] =
        Chunk<W, kValues>::Load(weights[i % 2] + first + i / 2 * kThreads * kValues);
  }
#pragma unroll
  for (int c = 0; c < kChunks; ++c) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const auto in = Chunk<X, kValues>::Load(x[r] + first + c * kThreads * kValues);
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        sums[r][0] = __fmaf_rn(loaded[c][0][i], in[i], sums[r][0]);
        sums[r][1] = __fmaf_rn(loaded[c][1][i], in[i], sums[r][1]);
      }
    }
  }
}

// This thread's share of each dot product.
template <class W, class X, int kRows>
SLUICE_DEVICE void Accumulate(const typename W::T* (&weights)[2], const typename X::T* (&x)[kRows],
                              size_t inputs, float (&sums)[kRows][2]) {
  constexpr int kValues = kLanes<W>;
  using Weights = Chunk<W, kValues>;
  using Inputs = Chunk<X, kValues>;
  bool aligned = Weights::Aligned(weights[0]) && Weights::Aligned(weights[1]);
#pragma unroll
  for (int r = 0; r < kRows; ++r) aligned = aligned && Inputs::Aligned(x[r]);
  const size_t whole = aligned ? inputs - inputs % kValues : 0;

  constexpr int kInFlight = 2;
  constexpr size_t kStep = kThreads * kValues;
  size_t first = size_t{threadIdx.x} * kValues;
  for (; first + (kInFlight - 1) * kStep < whole; first += kInFlight * kStep) {
    AccumulateChunks<W, X, kInFlight>(weights, x, first, sums);
  }
  for (; first < whole; first += kStep) AccumulateChunks<W, X, 1>(weights, x, first, sums);
  for (size_t k = whole + threadIdx.x; k < inputs; k += kThreads) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      sums[r][0] = __fmaf_rn(LoadOne<W>(weights[0] + k), LoadOne<X>(x[r] + k), sums[r][0]);
      sums[r][1] = __fmaf_rn(LoadOne<W>(weights[1] + k), LoadOne<X>(x[r] + k), sums[r][1]);
    }
  }
}

SLUICE_DEVICE void Finish(const StreamJob& job, size_t row, size_t output, float first,
                          float second) {
  if (job.gated) {
    float gate[] = {Biased(first, job.gate_bias, output)};
    const float up[] = {Biased(second, job.up_bias, output)};
    Gate(job.f, job.gating, gate, up);
    StoreAny(gate[0], job.out, row, output);
  } else {
    const size_t next = Below(output + 1, job.out.cols);
    float values[] = {Biased(first, job.up_bias, output), Biased(second, job.up_bias, next)};
    Activate(job.f, values);
    StoreAny(values[0], job.out, row, output);
    StoreAny(values[1], job.out, row, next);
  }
}

// Blocks that share weights are neighbours, so all but one of them read from L2. Past the end of
// the rows or the outputs, the last one stands in.
template <class W, class X, int kRows>
__global__ void __launch_bounds__(kThreads) Stream(const StreamJob job) {
  const unsigned groups = kRows == 1 ? 1 : static_cast<unsigned>((job.x.rows + kRows - 1) / kRows);
  const size_t row = blockIdx.x % groups * kRows;
  const size_t output = size_t{blockIdx.x / groups} * (job.gated ? 1 : 2);

  const typename W::T* weights[2] = {
      job.gated ? At<W>(job.gate, output) : At<W>(job.up, output),
      At<W>(job.up, job.gated ? output : Below(output + 1, job.out.cols))};
  const typename X::T* x[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) x[r] = At<X>(job.x, Below(row + r, job.x.rows));
  float sums[kRows][2] = {};
  Accumulate<W, X>(weights, x, job.x.cols, sums);

  __shared__ float of_warp[kThreads / kWarp][kRows][2];
#pragma unroll
  for (int i = 0; i < 2 * kRows; ++i) {
    const float sum = AcrossWarp(sums[i / 2][i % 2], Sum());
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp][i / 2][i % 2] = sum;
  }
  __syncthreads();

  if (threadIdx.x >= kRows || row + threadIdx.x >= job.x.rows) return;
  float first = 0;
  float second = 0;
  for (const auto& warp : of_warp) {
    first += warp[threadIdx.x][0];
    second += warp[threadIdx.x][1];
  }
  Finish(job, row + threadIdx.x, output, first, second);
}

}  // namespace

void QueueStream(const StreamJob& job, cudaStream_t stream) {
  const size_t blocks = DivCeil(job.out.cols, job.gated ? 1 : 2) * DivCeil(job.x.rows, kMostRows);
  WithType(job.up.dtype, [&](auto w) {
    WithType(job.x.dtype, [&](auto x) {
      using W = decltype(w);
      using X = decltype(x);
      Launch(job.x.rows == 1 ? Stream<W, X, 1> : Stream<W, X, kMostRows>, blocks, kThreads, job,
             stream);
    });
  });
}

}  // namespace sluice::cuda
