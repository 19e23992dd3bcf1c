// Decodes block formats to floats, for cuBLASLt and for sluice_convert. A thread's strip is far
// from its neighbour's in `out`. So it only unpacks the codes and scales to shared memory, and then
// the whole warp scales and stores one strip after another.

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/strip.cuh"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 64;

struct DecodeJob {
  Layer blocks;
  size_t first_row;
  size_t first_strip;
  size_t strips;      // in a row of `out`
  unsigned together;  // rows whose strips are interleaved
  Matrix out;
};

template <class F>
struct UnpackedStrip {
  Piece codes[kStripInputs / sizeof(Piece)];
  RunScale<F> scales[Strip<F>::kRuns];
  std::byte* destination;
  unsigned count;
};

// This lane's share of the strip. No load waits for a test, since few warps fit beside so much
// shared memory, and they cannot hide each other's latency.
template <class Out, class F>
SLUICE_DEVICE void StoreStrip(const UnpackedStrip<F>& strip, unsigned lane) {
  auto* const to = reinterpret_cast<typename Out::T*>(strip.destination);
  const unsigned count = strip.count;
#pragma unroll
  for (unsigned first = 0; first < kStripInputs; first += kWarp * kLanes<Out>) {
    const unsigned at = first + lane * kLanes<Out>;
    const RunScale<F> run = strip.scales[at / F::kRun];
    const uint32_t* quads = strip.codes[at / sizeof(Piece)].words + at % sizeof(Piece) / 4;
    float values[kLanes<Out>];
#pragma unroll
    for (unsigned i = 0; i < kLanes<Out>; ++i) values[i] = run.Exactly(quads[i / 4], i % 4);
    if (at < count) Store<Out>(values, kLanes<Out>, to + at);
  }
}

template <class F>
__global__ void __launch_bounds__(kThreads) Decode(const DecodeJob job) {
  static_assert(sizeof(UnpackedStrip<F>) / sizeof(Piece) % 2 == 1, "so lanes use different banks");
  __shared__ UnpackedStrip<F> unpacked[kThreads];
  const SharedGrid<F> grid;  // filled here, behind a barrier

  const size_t item = size_t{blockIdx.x} * kThreads + threadIdx.x;
  const size_t index = item / job.together % job.strips;
  const size_t row = item / job.together / job.strips * job.together + item % job.together;
  const size_t clamped = Least(row, job.out.rows - 1);
  const Strip<F> strip({job.blocks, job.first_row + clamped}, job.first_strip + index);

  UnpackedStrip<F>& own = unpacked[threadIdx.x];
  WithTypeOf(job.out, [&](auto type) {
    own.destination =
        reinterpret_cast<std::byte*>(At<decltype(type)>(job.out, clamped, index * kStripInputs));
  });
  own.count = row == clamped ? Least(job.out.cols - index * kStripInputs, kStripInputs) : 0;
#pragma unroll
  for (unsigned i = 0; i < Strip<F>::kRuns; ++i) {
    const Run<F> run = strip.Decode(grid, i);
    own.scales[i] = run;
#pragma unroll
    for (unsigned j = 0; j < Run<F>::kQuads; j += 4) {
      own.codes[(i * Run<F>::kQuads + j) / 4] = {
          {run.quads[j], run.quads[j + 1], run.quads[j + 2], run.quads[j + 3]}};
    }
  }
  __syncwarp();

  const unsigned lane = threadIdx.x % kWarp;
  WithTypeOf(job.out, [&](auto type) {
#pragma unroll 1
    for (unsigned i = 0; i < kWarp; ++i) {
      StoreStrip<decltype(type)>(unpacked[threadIdx.x - lane + i], lane);
    }
  });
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
  formats::WithFormat(blocks.matrix.dtype, [&](auto format) {
    Launch(Decode<decltype(format)>, {DivCeil(items, kThreads), kThreads}, job, stream);
  });
}

}  // namespace sluice::cuda
