// The elementwise kernel: activations, gates, conversions and a layer's last steps. The grid is
// flat, one thread for each 128 bits, so a single row fills the GPU as well as many.

#include <type_traits>

#include "cuda/kernels/activate.cuh"
#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 256;

template <class In, class Out>
constexpr int kCount = kLanes<In> < kLanes<Out> ? kLanes<In> : kLanes<Out>;

template <class Type, int kValues>
SLUICE_DEVICE void Evaluate(const Operand& operand, const Chunk<Type, kValues>& chunk, size_t row,
                            size_t col, size_t count, float (&values)[kValues]) {
#pragma unroll
  for (int i = 0; i < kValues; ++i) values[i] = chunk[i];
  if constexpr (std::is_same_v<Type, F32>) {
    if (operand.scales != nullptr) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] *= operand.scales[row];
    }
    if (operand.bias != nullptr) {
      const auto bias =
          Fetch<F32, kValues>(reinterpret_cast<const F32::T*>(operand.bias + col), count);
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] += bias[i];
    }
  }
}

template <class In, class Out, bool kGated>
__global__ void __launch_bounds__(kThreads) Map(const MapJob job) {
  constexpr int kValues = kCount<In, Out>;
  size_t chunk = size_t{blockIdx.x} * kThreads + threadIdx.x;
  size_t row = 0;
  if (job.out.rows > 1) {
    const size_t across = (job.out.cols + kValues - 1) / kValues;
    row = chunk / across;
    chunk -= row * across;
  }
  const size_t col = chunk * kValues;
  if (row >= job.out.rows || col >= job.out.cols) return;
  const size_t count = job.out.cols - col;

  const auto x = Fetch<In, kValues>(At<In>(job.x.matrix, row, col), count);
  [[maybe_unused]] const auto up =
      kGated ? Fetch<In, kValues>(At<In>(job.up.matrix, row, col), count) : x;
  float values[kValues];
  Evaluate(job.x, x, row, col, count, values);
  if constexpr (kGated) {
    float ups[kValues];
    Evaluate(job.up, up, row, col, count, ups);
    Gate(job.f, job.gating, values, ups);
  } else if constexpr (std::is_same_v<In, F32> || std::is_same_v<In, Out>) {
    Activate(job.f, values);
  }
  if constexpr (std::is_same_v<In, F32> && std::is_same_v<Out, BF16>) {
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      values[i] = job.within_bf16 ? FiniteUpTo(0x1.fep127f, values[i]) : values[i];
  }
  Store<Out>(values, count, At<Out>(job.out, row, col));
}

bool IsFlat(const Operand& operand) {
  return operand.matrix.Dense() && operand.scales == nullptr && operand.bias == nullptr;
}

}  // namespace

void QueueMap(const MapJob& job, cudaStream_t stream) {
  MapJob work = job;
  if (IsFlat(job.x) && IsFlat(job.up) && job.out.Dense()) work.out = job.out.Flat();
  WithType(job.x.matrix.dtype, [&](auto in) {
    WithType(job.out.dtype, [&](auto out) {
      using In = decltype(in);
      using Out = decltype(out);
      constexpr bool kMayGate = std::is_same_v<In, F32> || std::is_same_v<In, Out>;
      const size_t chunks = work.out.rows * DivCeil(work.out.cols, kCount<In, Out>);
      Launch(job.up.matrix.Empty() ? Map<In, Out, false> : Map<In, Out, kMayGate>,
             DivCeil(chunks, kThreads), kThreads, work, stream);
    });
  });
}

}  // namespace sluice::cuda
