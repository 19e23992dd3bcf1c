// Block weights for many rows, on Hopper's tensor cores. Decoding a slab for cuBLASLt writes each
// weight to memory and reads it back, which takes a third as long as multiplying it by 512 tokens.
// Here the decoded weights never leave shared memory.
//
// A block computes 256 tokens x 128 outputs, in stages of 64 inputs, through a ring of buffers in
// shared memory. It has three warpgroups:
//
//   the producer   has a thread for each output, which decodes its strips to bf16. Its first thread
//                  also has TMA copy the tokens in
//   two consumers  each multiply two tiles of 64 tokens with wgmma, and store their sums
//
// The producer waits until a buffer is `empty` and then marks it `full`; consumers do the reverse.

#include <algorithm>

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/strip.cuh"
#include "cuda/tensor_map.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kGroupThreads = 128;
constexpr unsigned kConsumers = 2;
constexpr unsigned kThreads = (kConsumers + 1) * kGroupThreads;

constexpr unsigned kTileRows = 64;
constexpr unsigned kBlockRows = 2 * kConsumers * kTileRows;
constexpr unsigned kBlockOutputs = kGroupThreads;
constexpr unsigned kStageInputs = 64;
constexpr unsigned kStagesPerStrip = kStripInputs / kStageInputs;
constexpr unsigned kBuffers = 4;

// A stage of so many rows, in wgmma's 128-byte swizzle: each row is eight pieces, and piece p of
// row r is stored at p ^ (r % 8). Eight rows must start on a multiple of 1,024 bytes.
template <unsigned kRows>
struct Swizzled {
  SLUICE_DEVICE Chunk<BF16, 8>& At(unsigned row, unsigned piece) {
    return pieces[row][piece ^ row % 8];
  }

  // For wgmma, of the 16 inputs from `input` on. Its fields count 16-byte units.
  SLUICE_DEVICE uint64_t Descriptor(unsigned input) const {
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    constexpr uint64_t kToNextEightRows = uint64_t{1024 / 16} << 32;
    return kSwizzle128 | kToNextEightRows |
           (ptx::SharedAddress(pieces) / 16 + input / 8) % (1 << 14);
  }

  Chunk<BF16, 8> pieces[kRows][8];
};

struct Stage {
  Swizzled<kTileRows> tokens[kBlockRows / kTileRows];
  Swizzled<kBlockOutputs> weights;
};

struct Ring {
  Stage stages[kBuffers];
  ptx::Barrier full[kBuffers];
  ptx::Barrier empty[kBuffers];
};
constexpr size_t kSharedBytes = sizeof(Ring) + 1024;

struct WgmmaJob {
  CUtensorMap x;
  Layer weights;
  Matrix sums;
  unsigned parts;
};

// A block's share of the job. Blocks that share weights are neighbours.
struct Share {
  SLUICE_DEVICE explicit Share(const WgmmaJob& job) {
    const auto down = static_cast<unsigned>((job.sums.rows + kBlockRows - 1) / kBlockRows);
    const size_t all_strips = (job.weights.matrix.cols + kStripInputs - 1) / kStripInputs;
    first_row = size_t{blockIdx.x % down} * kBlockRows;
    tiles = (Least(job.sums.rows - first_row, kBlockRows) + kTileRows - 1) / kTileRows;
    part = blockIdx.x / down % job.parts;
    first_output = size_t{blockIdx.x / down / job.parts} * kBlockOutputs;
    first_strip = all_strips * part / job.parts;
    strips = static_cast<unsigned>(all_strips * (part + 1) / job.parts - first_strip);
  }

  size_t first_row;
  unsigned tiles;  // that have any tokens
  size_t first_output;
  unsigned part;
  unsigned first_strip;
  unsigned strips;
};

template <class F>
SLUICE_DEVICE void Produce(const WgmmaJob& job, const Share& share, const SharedGrid<F>& grid,
                           Ring& ring) {
  static_assert(kBuffers == kStagesPerStrip, "so a strip is one lap of the ring");
  const unsigned own = threadIdx.x % kGroupThreads;
  const typename Strip<F>::Row row(job.weights, Least(share.first_output + own, job.sums.cols - 1));
#pragma unroll 1
  for (unsigned lap = 0; lap < share.strips; ++lap) {
    const unsigned index = share.first_strip + lap;
    const Strip<F> strip(row, index);
    Strip<F>::Prefetch(row, index + 1);
#pragma unroll
    for (unsigned buffer = 0; buffer < kBuffers; ++buffer) {
      Stage& stage = ring.stages[buffer];
      ring.empty[buffer].Await(lap - 1);
      if (own == 0) {
        ring.full[buffer].ArriveExpecting(share.tiles * sizeof(stage.tokens[0]));
#pragma unroll 1
        for (unsigned tile = 0; tile < share.tiles; ++tile) {
          ptx::CopyBox(job.x, share.first_row + tile * kTileRows,
                       index * kStripInputs + buffer * kStageInputs, &stage.tokens[tile],
                       ring.full[buffer]);
        }
      }
#pragma unroll
      for (unsigned first = 0; first < kStageInputs; first += F::kRun) {
        const Run<F> run = strip.Decode(grid, (buffer * kStageInputs + first) / F::kRun);
#pragma unroll
        for (unsigned at = 0; at < F::kRun; at += 8) {
          float weights[8];
#pragma unroll
          for (unsigned i = 0; i < 8; ++i) weights[i] = run.Roughly(run.quads[(at + i) / 4], i % 4);
          stage.weights.At(own, (first + at) / 8) = Rounded<BF16, 8>(weights);
        }
      }
      ptx::FenceForAsync();
      ring.full[buffer].Arrive();
    }
  }
}

// The consumers take the block's tiles by turns, so that both have work from 65 tokens on. This one
// has kTiles.
template <unsigned kTiles>
SLUICE_DEVICE void Consume(const WgmmaJob& job, const Share& share, Ring& ring, unsigned group) {
  float sums[kTiles][64] = {};
#pragma unroll
  for (unsigned i = 0; i < kTiles * 64; ++i) ptx::Pin(sums[i / 64][i % 64]);
  const unsigned lane = threadIdx.x % kWarp;

  // With a test at the top of this loop, ptxas would make each wgmma wait for the one before.
  unsigned s = 0;
#pragma unroll 1
  do {
    const Stage& stage = ring.stages[s % kBuffers];
    ring.full[s % kBuffers].Await(s / kBuffers);
    ptx::BeginWgmmas();
#pragma unroll
    for (unsigned i = 0; i < kStageInputs / 16 * kTiles; ++i) {
      const unsigned tile = i % kTiles, input = i / kTiles * 16;
      ptx::Wgmma(sums[tile], stage.tokens[group + tile * kConsumers].Descriptor(input),
                 stage.weights.Descriptor(input));
    }
    ptx::CommitWgmmas();
    // This stage keeps the tensor cores busy while the one before is handed back.
    ptx::AwaitWgmmas<1>();
    if (s > 0 && lane == 0) ring.empty[(s - 1) % kBuffers].Arrive();
  } while (++s < share.strips * kStagesPerStrip);
  ptx::AwaitWgmmas<0>();

  const size_t first_row =
      share.first_row + group * kTileRows + threadIdx.x / kWarp % 4 * 16 + lane / 4;
#pragma unroll
  for (unsigned i = 0; i < kTiles * 64; i += 2) {
    float* pair = sums[i / 64] + i % 64;
    ptx::Pin(pair[0]);
    ptx::Pin(pair[1]);
    const size_t row = first_row + i / 64 * kConsumers * kTileRows + i / 2 % 2 * 8;
    const size_t output = share.first_output + i % 64 / 4 * 8 + lane % 4 * 2;
    if (row >= job.sums.rows || output >= job.sums.cols) continue;
    // An odd last output spills into the row's padding.
    *reinterpret_cast<Chunk<F32, 2>*>(At<F32>(job.sums, share.part * job.sums.rows + row, output)) =
        Rounded<F32, 2>(pair);
  }
}

template <class F>
__global__ void __launch_bounds__(kThreads, 1) Wgmma(const __grid_constant__ WgmmaJob job) {
  std::byte* shared = ptx::DynamicShared();
  Ring& ring = *reinterpret_cast<Ring*>(shared + (0 - ptx::SharedAddress(shared)) % 1024);
  const Share share(job);
  const SharedGrid<F> grid;  // filled here, behind a barrier
  if (threadIdx.x < kBuffers) {
    ring.full[threadIdx.x].Init(kGroupThreads + 1);  // the producer, and its word on the tokens
    ring.empty[threadIdx.x].Init(Least(share.tiles, kConsumers) * kGroupThreads / kWarp);
    ptx::FenceForAsync();
  }
  __syncthreads();

  const unsigned group = WarpIndex() / (kGroupThreads / kWarp);
  if (group == kConsumers) {
    Produce(job, share, grid, ring);
  } else if (share.tiles > group + kConsumers) {
    Consume<2>(job, share, ring, group);
  } else if (share.tiles > group) {
    Consume<1>(job, share, ring, group);
  }
}

size_t Tiles(size_t rows, size_t outputs) {
  return DivCeil(rows, kBlockRows) * DivCeil(outputs, kBlockOutputs);
}

}  // namespace

size_t WgmmaParts(size_t rows, const Matrix& weights, const Device& device) {
  constexpr size_t kMostParts = 16;
  const size_t filling = device.multiprocessors / std::max<size_t>(Tiles(rows, weights.rows), 1);
  return std::clamp<size_t>(std::min(filling, DivCeil(weights.cols, kStripInputs)), 1, kMostParts);
}

void QueueWgmma(const Matrix& x, const Layer& weights, const Matrix& sums, size_t parts,
                cudaStream_t stream) {
  formats::WithFormat(weights.matrix.dtype, [&](auto format) {
    const auto kernel = Wgmma<decltype(format)>;
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
          "give a kernel its shared memory");
    Launch(kernel, {Tiles(x.rows, sums.cols) * parts, kThreads, kSharedBytes},
           WgmmaJob{SwizzledBoxes(x, kTileRows), weights, sums, static_cast<unsigned>(parts)},
           stream);
  });
}

bool HasWgmmaImage() {
  cudaFuncAttributes attributes;
  const bool found = cudaFuncGetAttributes(&attributes, Wgmma<formats::Q4_0>) == cudaSuccess;
  cudaGetLastError();
  return found;
}

}  // namespace sluice::cuda
