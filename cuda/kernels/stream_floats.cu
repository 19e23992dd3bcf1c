// Float weights for a few rows, with f32 multiply-adds. Neighbouring threads read neighbouring
// inputs, 128 bits of each weight row at a time.
//
// Every block reads its tokens whole, and they may not fit in L1. So four tokens meet eight rows of
// weights, which keeps their traffic down to that of the weights.

#include "cuda/kernels/stream.cuh"

namespace sluice::cuda {
namespace {

constexpr unsigned kMostWarps = 4;
constexpr int kMostRows = 4;

template <class W, class X, int kRows>
struct Dots {
  static constexpr int kWeightRows = kRows == 1 ? 2 : 8;
  static constexpr int kValues = kLanes<W>;
  // Memory is slow to answer, so a thread asks for at least four chunks before it uses any.
  static constexpr int kStepsInFlight = kRows == 1 ? 2 : 1;
  using Tile = StreamTile<kWeightRows / 2, kRows>;
  using Weights = Chunk<W, kValues>;
  using Inputs = Chunk<X, kValues>;

  SLUICE_DEVICE Dots(const StreamJob& job, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < kWeightRows; ++i)
      weights[i] = At<W>(tile.LayerOf(i).matrix, tile.Output(i));
#pragma unroll
    for (int r = 0; r < kRows; ++r) x[r] = At<X>(job.x, tile.Row(r));
  }

  // This thread's share of each dot product.
  SLUICE_DEVICE void Accumulate(size_t inputs) {
    bool aligned = true;
#pragma unroll
    for (int i = 0; i < kWeightRows; ++i) aligned = aligned && Weights::Aligned(weights[i]);
#pragma unroll
    for (int r = 0; r < kRows; ++r) aligned = aligned && Inputs::Aligned(x[r]);
    const size_t whole = aligned ? inputs - inputs % kValues : 0;

    const size_t step = size_t{blockDim.x} * kValues;
    size_t first = size_t{threadIdx.x} * kValues;
    for (; first + (kStepsInFlight - 1) * step < whole; first += kStepsInFlight * step) {
      AddChunks<kStepsInFlight>(first, step);
    }
    if (kStepsInFlight > 1 && first < whole) AddChunks<1>(first, step);

    ptx::AwaitPreviousKernel();
#pragma unroll 1
    for (size_t k = whole + threadIdx.x; k < inputs; k += blockDim.x) {
#pragma unroll
      for (int i = 0; i < kRows * kWeightRows; ++i) {
        sums[i] = __fmaf_rn(LoadOne<W>(weights[i % kWeightRows] + k),
                            LoadOne<X>(x[i / kWeightRows] + k), sums[i]);
      }
    }
  }

  template <int kSteps>
  SLUICE_DEVICE void AddChunks(size_t first, size_t step) {
    Weights loaded[kSteps][kWeightRows];
#pragma unroll
    for (int i = 0; i < kSteps * kWeightRows; ++i) {
      loaded[i / kWeightRows][i % kWeightRows] =
          Weights::Of(ptx::LoadOnce(weights[i % kWeightRows] + first + i / kWeightRows * step));
    }
    ptx::AwaitPreviousKernel();
#pragma unroll
    for (int s = 0; s < kSteps; ++s) {
      Inputs in[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) in[r] = Inputs::Load(x[r] + first + s * step);
#pragma unroll
      for (int k = 0; k < kValues; ++k) {
#pragma unroll
        for (int i = 0; i < kRows * kWeightRows; ++i) {
          sums[i] = __fmaf_rn(loaded[s][i % kWeightRows][k], in[i / kWeightRows][k], sums[i]);
        }
      }
    }
  }

  const typename W::T* weights[kWeightRows];
  const typename X::T* x[kRows];
  float sums[kRows * kWeightRows] = {};
};

template <class W, class X, int kRows>
__global__ void __launch_bounds__(kMostWarps* kWarp, kRows == 1 ? 8 : 4)
    StreamFloats(const __grid_constant__ StreamJob job) {
  using Mine = Dots<W, X, kRows>;
  ptx::LetNextKernelStart();
  const typename Mine::Tile tile(job);
  Mine dots(job, tile);
  dots.Accumulate(job.x.cols);

  const float sum = SumEachAcrossWarp(dots.sums);
  const unsigned lane = threadIdx.x % kWarp;
  if (lane < kRows * Mine::kWeightRows) {
    tile.SumsOf(threadIdx.x / kWarp)[lane / Mine::kWeightRows][lane % Mine::kWeightRows] = sum;
  }
  tile.Finish();
}

template <class W, class X, int kRows>
void QueueRows(const StreamJob& job, const Device& device, cudaStream_t stream) {
  using Tile = typename Dots<W, X, kRows>::Tile;
  Tile::Queue(StreamFloats<W, X, kRows>, job, DivCeil(job.x.cols, kWarp * kLanes<W>), kMostWarps,
              sizeof(typename Tile::Sums), device, stream);
}

}  // namespace

void QueueStreamFloats(const StreamJob& job, const Device& device, cudaStream_t stream) {
  WithType(job.layers[0].matrix.dtype, [&](auto w) {
    WithType(job.x.dtype, [&](auto x) {
      using W = decltype(w);
      using X = decltype(x);
      (job.out.rows == 1 ? QueueRows<W, X, 1> : QueueRows<W, X, kMostRows>)(job, device, stream);
    });
  });
}

}  // namespace sluice::cuda
