// The elementwise kernels: activations, gates, conversions and a layer's last steps. The grid is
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
#pragma unroll 2
    for (size_t part = 1; part < operand.parts; ++part) {
      const auto more = Fetch<F32, kValues>(
          At<F32>(operand.matrix, part * operand.matrix.rows + row, col), count);
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] += more[i];
    }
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
      values[i] = job.within_bf16 ? WithinBf16(values[i]) : values[i];
  }
  Store<Out>(values, count, At<Out>(job.out, row, col));
}

// One long row of whole, aligned chunks, all of one type. At the memory's speed a 16-bit value has
// time for about 30 instructions, and its formula takes most of them. So this kernel checks next to
// nothing, and a thread's two chunks share what it does check.
constexpr int kChunksPerThread = 2;

template <class Type, bool kGated>
__global__ void __launch_bounds__(kThreads) MapLongRow(const MapJob job) {
  constexpr int kValues = kLanes<Type>;
  using Values = Chunk<Type, kValues>;
  const size_t first = (size_t{blockIdx.x} * kChunksPerThread * kThreads + threadIdx.x) * kValues;
  Values x[kChunksPerThread];
  [[maybe_unused]] Values up[kChunksPerThread];
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    x[c] = Values::Load(At<Type>(job.x.matrix, 0, first) + c * kThreads * kValues);
    if (kGated) up[c] = Values::Load(At<Type>(job.up.matrix, 0, first) + c * kThreads * kValues);
  }
  float values[kChunksPerThread * kValues];
  [[maybe_unused]] float ups[kChunksPerThread * kValues];
#pragma unroll
  for (int i = 0; i < kChunksPerThread * kValues; ++i) {
    values[i] = x[i / kValues][i % kValues];
    if (kGated) ups[i] = up[i / kValues][i % kValues];
  }
  kGated ? Gate(job.f, job.gating, values, ups) : Activate(job.f, values);
#pragma unroll
  for (int c = 0; c < kChunksPerThread; ++c) {
    *reinterpret_cast<Values*>(At<Type>(job.out, 0, first) + c * kThreads * kValues) =
        Rounded<Type, kValues>(values + c * kValues);
  }
}

bool IsFlat(const Operand& operand) {
  return operand.matrix.Dense() && operand.scales == nullptr && operand.bias == nullptr &&
         operand.parts == 1;
}

// Queues as much of a flat job as MapLongRow can take, and leaves the rest in `job`.
void QueueLongRow(MapJob& job, cudaStream_t stream) {
  // Below this, a launch takes longer than the work, and more threads are quicker than fewer.
  constexpr size_t kLong = size_t{1} << 20;
  if (job.out.cols < kLong || job.x.matrix.dtype != job.out.dtype || job.within_bf16) return;
  Matrix* const matrices[] = {&job.x.matrix, &job.up.matrix, &job.out};
  for (const Matrix* m : matrices) {
    if (reinterpret_cast<uintptr_t>(m->data) % sizeof(Piece) != 0) return;
  }
  WithType(job.out.dtype, [&](auto type) {
    using Type = decltype(type);
    constexpr size_t kBlockValues = size_t{kThreads} * kChunksPerThread * kLanes<Type>;
    const size_t blocks = job.out.cols / kBlockValues;
    Launch(job.up.matrix.Empty() ? MapLongRow<Type, false> : MapLongRow<Type, true>,
           {blocks, kThreads}, job, stream);
    const size_t rest = job.out.cols % kBlockValues;
    for (Matrix* m : matrices) *m = m->Empty() ? *m : m->Cols(blocks * kBlockValues, rest);
  });
}

}  // namespace

void QueueMap(const MapJob& job, cudaStream_t stream) {
  MapJob work = job;
  if (IsFlat(job.x) && IsFlat(job.up) && job.out.Dense()) {
    work.out = job.out.Flat();
    QueueLongRow(work, stream);
    if (work.out.Empty()) return;
  }
  WithType(job.x.matrix.dtype, [&](auto in) {
    WithType(job.out.dtype, [&](auto out) {
      using In = decltype(in);
      using Out = decltype(out);
      constexpr bool kMayGate = std::is_same_v<In, F32> || std::is_same_v<In, Out>;
      const size_t chunks = work.out.rows * DivCeil(work.out.cols, kCount<In, Out>);
      Launch(job.up.matrix.Empty() ? Map<In, Out, false> : Map<In, Out, kMayGate>,
             {DivCeil(chunks, kThreads), kThreads}, work, stream);
    });
  });
}

}  // namespace sluice::cuda
