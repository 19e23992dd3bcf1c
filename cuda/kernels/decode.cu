// Decodes block formats to floats, for cuBLASLt and for sluice_convert. A thread decodes a strip.
// Its results are far from its neighbour's, so they go through shared memory, 128 bytes a thread at
// a time, and the warp stores whole lines.

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/strip.cuh"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 128;
constexpr unsigned kLinePieces = 8;

struct DecodeJob {
  Layer blocks;
  size_t first_row;
  size_t first_strip;
  size_t strips;      // in a row of `out`
  unsigned together;  // rows whose strips are interleaved
  Matrix out;
};

template <class F, class Out>
__global__ void __launch_bounds__(kThreads) Decode(const DecodeJob job) {
  // The 1 spreads a column over the banks.
  __shared__ Chunk<Out, kLanes<Out>> lines[kThreads][kLinePieces + 1];
  __shared__ typename Out::T* destinations[kThreads];
  __shared__ unsigned counts[kThreads];

  const size_t item = size_t{blockIdx.x} * kThreads + threadIdx.x;
  const size_t index = item / job.together % job.strips;
  const size_t row = item / job.together / job.strips * job.together + item % job.together;
  const size_t clamped = Least(row, job.out.rows - 1);
  const Strip<F> strip({job.blocks, job.first_row + clamped}, job.first_strip + index);
  destinations[threadIdx.x] = At<Out>(job.out, clamped, index * kStripInputs);
  counts[threadIdx.x] =
      row == clamped ? Least(job.out.cols - index * kStripInputs, kStripInputs) : 0;

  const unsigned lane = threadIdx.x % kWarp;
#pragma unroll
  for (unsigned first = 0; first < kStripInputs; first += kLinePieces * kLanes<Out>) {
#pragma unroll
    for (unsigned i = 0; i < kLinePieces; ++i) {
      float values[kLanes<Out>];
#pragma unroll
      for (unsigned j = 0; j < kLanes<Out>; ++j) values[j] = strip[first + i * kLanes<Out> + j];
      lines[threadIdx.x][i] = Rounded<Out, kLanes<Out>>(values);
    }
    __syncwarp();  // all are written
    const unsigned at = first + lane % kLinePieces * kLanes<Out>;
#pragma unroll 2
    for (unsigned line = lane / kLinePieces; line < kWarp; line += kWarp / kLinePieces) {
      const unsigned owner = threadIdx.x - lane + line;
      if (at >= counts[owner]) continue;
      const auto piece = lines[owner][lane % kLinePieces];
      piece.Put(destinations[owner] + at);
    }
    __syncwarp();  // all are read
  }
}

}  // namespace

void QueueDecode(const Layer& blocks, size_t first_row, size_t first_col, const Matrix& out,
                 cudaStream_t stream) {
  const DecodeJob job{blocks,
                      first_row,
                      first_col / kStripInputs,
                      DivCeil(out.cols, kStripInputs),
                      blocks.in_panels ? unsigned{kPanelRows} : 1,
                      out};
  const size_t items = RoundUp(out.rows, job.together) * job.strips;
  scalar::WithGpuFormat(blocks.matrix.dtype, [&](auto format) {
    WithType(out.dtype, [&](auto type) {
      Launch(Decode<decltype(format), decltype(type)>, {DivCeil(items, kThreads), kThreads}, job,
             stream);
    });
  });
}

}  // namespace sluice::cuda
