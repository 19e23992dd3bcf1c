// 16-bit weights for a few rows, on tensor cores. The weights are mma's 16-row operand and the
// tokens its 8-row one, and both go from global memory straight into its registers.
//
// mma wants each lane to hold scattered pairs of inputs. But a dot product is the same in any order
// that both sides share, so each lane just loads eight consecutive inputs, and two mmas use them.

#include "cuda/kernels/stream.cuh"

namespace sluice::cuda {
namespace {

constexpr unsigned kMostWarps = 16;
constexpr int kMmaOutputs = 16;
constexpr int kMmaRows = 8;
// The four lanes that share a row cover this many inputs with a load each.
constexpr int kLoadInputs = 32;
// Two loads complete a 128-byte line of each row.
constexpr int kLoads = 2;
constexpr int kStepInputs = kLoads * kLoadInputs;

template <class Type, int kGroups>
struct Dots {
  using Tile = StreamTile<kMmaOutputs, kGroups * kMmaRows>;
  using Eight = Chunk<Type, 8>;

  SLUICE_DEVICE Dots(const StreamJob& job, const Tile& tile) {
    const unsigned row = threadIdx.x % kWarp / 4;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[i] = At<Type>(tile.LayerOf(8 * i).matrix, tile.Output(8 * i + row));
    }
#pragma unroll
    for (int g = 0; g < kGroups; ++g) x[g] = At<Type>(job.x.matrix, tile.Row(kMmaRows * g + row));
  }

  SLUICE_DEVICE void Multiply(const Eight (&w)[4], const Eight (&in)[kGroups]) {
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        const uint32_t* upper = w[i % 2 * 2].words + word;
        const uint32_t* lower = w[i % 2 * 2 + 1].words + word;
        const uint32_t* token = in[i / 2].words + word;
        ptx::Mma<Type>(sums[i / 2][i % 2], {upper[0], lower[0], upper[1], lower[1]},
                       {token[0], token[1]});
      }
    }
  }

  // kStepInputs of aligned rows. This lane's first input is `k`.
  SLUICE_DEVICE void AddStep(size_t k) {
    Eight w[kLoads][4];
    Eight in[kLoads][kGroups];
#pragma unroll
    for (int i = 0; i < 4 * kLoads; ++i) {
      w[i % kLoads][i / kLoads] =
          Eight::Of(ptx::LoadOnce(weights[i / kLoads] + k + i % kLoads * kLoadInputs));
    }
    ptx::AwaitPreviousKernel();
#pragma unroll
    for (int i = 0; i < kGroups * kLoads; ++i) {
      in[i % kLoads][i / kLoads] = Eight::Load(x[i / kLoads] + k + i % kLoads * kLoadInputs);
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) Multiply(w[load], in[load]);
  }

  // kLoadInputs of any rows, which may end there.
  SLUICE_DEVICE void AddRagged(size_t k, size_t inputs) {
    const size_t count = k < inputs ? inputs - k : 0;
    Eight w[4];
    Eight in[kGroups];
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] = Fetch<Type, 8>(weights[i] + k, count);
#pragma unroll
    for (int g = 0; g < kGroups; ++g) in[g] = Fetch<Type, 8>(x[g] + k, count);
    Multiply(w, in);
  }

  const typename Type::T* weights[4];  // this lane's row of each 8
  const typename Type::T* x[kGroups];
  float sums[kGroups][2][4] = {};  // [8 tokens][half of the weight rows][as Mma has them]
};

template <class Type, int kGroups>
__global__ void __launch_bounds__(kMostWarps* kWarp, 1)
    StreamMma(const __grid_constant__ StreamJob job) {
  ptx::LetNextKernelStart();
  const typename Dots<Type, kGroups>::Tile tile(job);
  Dots<Type, kGroups> dots(job, tile);
  const unsigned lane = threadIdx.x % kWarp;
  const unsigned warp = WarpIndex();
  const size_t warps = blockDim.x / kWarp;

  const size_t inputs = job.x.matrix.cols;
  const bool aligned = HasAlignedRows(job.x.matrix) && HasAlignedRows(job.layers[0].matrix) &&
                       HasAlignedRows(job.layers[1].matrix);
  const size_t whole = aligned ? inputs - inputs % kStepInputs : 0;
#pragma unroll 1
  for (size_t k = size_t{warp} * kStepInputs; k < whole; k += warps * kStepInputs) {
    dots.AddStep(k + lane % 4 * 8);
  }
  ptx::AwaitPreviousKernel();
#pragma unroll 1
  for (size_t k = whole + warp * kLoadInputs; k < inputs; k += warps * kLoadInputs) {
    dots.AddRagged(k + lane % 4 * 8, inputs);
  }

#pragma unroll
  for (int i = 0; i < kGroups * 8; ++i) {
    const int group = i / 8, half = i / 4 % 2, lower = i / 2 % 2, odd = i % 2;
    tile.SumsOf(
        warp)[group * kMmaRows + lane % 4 * 2 + odd][half * kMmaOutputs + lower * 8 + lane / 4] =
        dots.sums[group][half][i % 4];
  }
  tile.Finish();
}

template <class Type, int kGroups>
void QueueRows(const StreamJob& job, const Device& device, cudaStream_t stream) {
  using Tile = typename Dots<Type, kGroups>::Tile;
  Tile::Queue(StreamMma<Type, kGroups>, job, DivCeil(job.x.matrix.cols, kStepInputs), kMostWarps,
              sizeof(typename Tile::Sums), device, stream);
}

}  // namespace

void QueueStreamMma(const StreamJob& job, const Device& device, cudaStream_t stream) {
  WithType(job.x.matrix.dtype, [&](auto type) {
    using Type = decltype(type);
    if constexpr (Type::kPerWord == 2) {
      (job.out.rows <= kMmaRows ? QueueRows<Type, 1> : QueueRows<Type, 2>)(job, device, stream);
    } else {
      Fail(SLUICE_UNSUPPORTED, "tensor cores would round f32");
    }
  });
}

}  // namespace sluice::cuda
