// Block weights for a few rows, decoded in registers. Each lane has a row of weights, so nothing is
// summed across lanes, and each warp takes every so many strips.
//
// While a strip is on its way from memory, the warp puts the 256 inputs that go with it in shared
// memory, from where they are broadcast to all lanes. Each precision has a type Inputs for that:
//
//   Set(lane, own)            stores this lane's share of one token's inputs
//   Add(run, index, x, sums)  adds the products of run `index` of the strip with each token
//   kStretch                  how many inputs the compiler may schedule together
//   SpareRegisters(rows)      what Add needs, beside the strip and its loading
#ifndef SLUICE_CUDA_KERNELS_STREAM_BLOCKS_CUH_
#define SLUICE_CUDA_KERNELS_STREAM_BLOCKS_CUH_

#include <algorithm>

#include "cuda/kernels/stream.cuh"
#include "cuda/kernels/strip.cuh"

namespace sluice::cuda {

inline constexpr int kMostRows = 4;
inline constexpr unsigned kOwnInputs = kStripInputs / kWarp;

// As many warps as a multiprocessor has registers for, and as fit in 48 KiB of shared memory. That
// also tells the compiler how many registers it may use.
template <class F, class Inputs, int kRows>
constexpr unsigned MostWarps() {
  constexpr size_t kRegisters =
      RoundUp(sizeof(Strip<F>) / 4 * 3 / 2 + Inputs::SpareRegisters(kRows), 8);
  constexpr size_t kSharedBytes = (size_t{48} << 10) - SharedGrid<F>::kBytes;
  return std::min({size_t{32}, 4 * (512 / kRegisters), kSharedBytes / (sizeof(Inputs) * kRows)});
}
template <class F, class Inputs, int kRows>
constexpr unsigned kMostWarps = MostWarps<F, Inputs, kRows>();

template <class F, class Inputs, int kRows>
__global__ void __launch_bounds__(kMostWarps<F, Inputs, kRows>* kWarp, 1)
    StreamBlocks(const __grid_constant__ StreamJob job) {
  using Tile = StreamTile<kPanelRows, kRows>;
  constexpr size_t kWarpBytes = sizeof(Inputs) * kRows;
  static_assert(sizeof(typename Tile::Sums) <= kWarpBytes, "the sums replace the inputs");
  ptx::LetNextKernelStart();
  const SharedGrid<F> grid;  // filled here, behind a barrier
  const Tile tile(job);
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned warp = WarpIndex();
  auto* staged = reinterpret_cast<Inputs*>(tile.Shared(warp, kWarpBytes));

  const Matrix& x = job.x;
  const typename Strip<F>::Row row(tile.LayerOf(lane), tile.Output(lane));
  const auto strips = static_cast<unsigned>((x.cols + kStripInputs - 1) / kStripInputs);
  float sums[kRows] = {};
#pragma unroll 1
  for (unsigned index = warp; index < strips; index += blockDim.x / kWarp) {
    const Strip<F> strip(row, index);
    ptx::AwaitPreviousKernel();
#pragma unroll 1
    for (int r = 0; r < kRows; ++r) {
      float own[kOwnInputs];
      FetchAny(x, tile.Row(r), size_t{index} * kStripInputs + lane * kOwnInputs, own);
      staged[r].Set(lane, own);
    }
    __syncwarp();  // all are written
    // The test also cuts this into short stretches. In one long one, ptxas hoists so many loads
    // that it runs out of registers.
    const auto inputs =
        static_cast<unsigned>(Least(x.cols - size_t{index} * kStripInputs, kStripInputs));
#pragma unroll
    for (unsigned at = 0; at < kStripInputs; at += F::kRun) {
      if (at % Inputs::kStretch == 0 && at >= inputs) break;
      Inputs::Add(strip.Decode(grid, at / F::kRun), at / F::kRun, staged, sums);
    }
    __syncwarp();  // all are read
  }
  ptx::AwaitPreviousKernel();

#pragma unroll
  for (int r = 0; r < kRows; ++r) tile.SumsOf(warp, kWarpBytes)[r][lane] = sums[r];
  tile.Finish(kWarpBytes);
}

template <class F, class Inputs, int kRows>
void QueueRows(const StreamJob& job, const Device& device, cudaStream_t stream) {
  StreamTile<kPanelRows, kRows>::Queue(
      StreamBlocks<F, Inputs, kRows>, job, DivCeil(job.x.cols, kStripInputs),
      kMostWarps<F, Inputs, kRows>, sizeof(Inputs) * kRows, device, stream);
}

template <template <class> class Inputs>
void QueueStreamBlocks(const StreamJob& job, const Device& device, cudaStream_t stream) {
  formats::WithFormat(job.layers[0].matrix.dtype, [&](auto format) {
    using F = decltype(format);
    if (job.out.rows == 1) return QueueRows<F, Inputs<F>, 1>(job, device, stream);
    QueueRows<F, Inputs<F>, kMostRows>(job, device, stream);
  });
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_KERNELS_STREAM_BLOCKS_CUH_
