// Softmax, one block for each row, in three passes: the maximum, the sum of the weights, the
// division. A row of up to 32 KiB stays in registers. In a longer one the later passes read from
// cache, and computing a weight twice is cheaper than storing it.

#include <algorithm>

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"
#include "sluice/activations.cuh"

namespace sluice::cuda {
namespace {

namespace detail = device::detail;
using namespace detail;  // NOLINT(google-build-using-namespace): the formula's operations

#define SLUICE_FORMULA SLUICE_DEVICE
#include "backend/softmax_formula.h"
#undef SLUICE_FORMULA

constexpr unsigned kMostThreads = 1024;
constexpr unsigned kMostHoldingThreads = 512;
constexpr int kHeldChunks = 4;  // by each of those
constexpr float kMasked = device::kNegativeInfinity;

struct SoftmaxJob {
  Softmax softmax;
  Matrix x;
  Matrix out;
};

SLUICE_DEVICE size_t Column(const int32_t* columns, size_t row, size_t absent, size_t cols) {
  if (columns == nullptr) return absent;
  const size_t column = columns[row] < 0 ? 0 : columns[row];
  return column < cols ? column : cols;
}

// A row whose columns outside [begin, end) read as masked.
template <class Type>
struct Logits {
  SLUICE_DEVICE Logits(const SoftmaxJob& job, size_t row)
      : x(At<Type>(job.x, row)),
        begin(Column(job.softmax.begin, row, 0, job.x.cols)),
        end(Column(job.softmax.end, row, job.x.cols, job.x.cols)) {}

  SLUICE_DEVICE void Read(size_t col, float (&values)[kLanes<Type>]) const {
    const auto chunk = Fetch<Type, kLanes<Type>>(x + col, col < end ? end - col : 0, kMasked);
#pragma unroll
    for (int i = 0; i < kLanes<Type>; ++i) values[i] = chunk[i];
    if (col >= begin) return;
#pragma unroll
    for (int i = 0; i < kLanes<Type>; ++i) values[i] = col + i < begin ? kMasked : values[i];
  }

  const typename Type::T* x;
  size_t begin;
  size_t end;
};

SLUICE_DEVICE float Weigh(const LogitScale& scale, float x, float top, float factor) {
  return x == kMasked ? 0 : Mul(Weight(Thread(), scale, Score(Thread(), scale, x), top), factor);
}

template <class Type>
SLUICE_DEVICE void SoftmaxRow(const SoftmaxJob& job, size_t row) {
  constexpr int kValues = kLanes<Type>;
  const LogitScale scale = job.softmax.scale;
  const size_t cols = job.x.cols;
  const Logits<Type> logits(job, row);
  const size_t own = size_t{threadIdx.x} * kValues;
  const size_t first = logits.begin - logits.begin % kValues + own;
  const size_t step = size_t{blockDim.x} * kValues;
  float values[kValues];

  float most = kMasked;
  for (size_t col = first; col < logits.end; col += step) {
    logits.Read(col, values);
#pragma unroll
    for (int i = 0; i < kValues; ++i) most = fmaxf(most, values[i]);
  }
  const float top = Score(Thread(), scale, AcrossBlock(most, kMasked, Most()));

  // Kahan's summation, so that rounding error does not grow with the row.
  float sum = 0;
  float lost = 0;
  for (size_t col = first; col < logits.end; col += step) {
    logits.Read(col, values);
    float term = lost;
#pragma unroll
    for (int i = 0; i < kValues; ++i) term += Weigh(scale, values[i], top, 1);
    const float next = sum + term;
    lost = term - (next - sum);
    sum = next;
  }
  const float inverse_sum = 1 / AcrossBlock(sum, 0, Sum());

  for (size_t col = own; col < cols; col += step) {
    logits.Read(col, values);
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = Weigh(scale, values[i], top, inverse_sum);
    Store<Type>(values, cols - col, At<Type>(job.out, row, col));
  }
}

template <class Type>
__global__ void __launch_bounds__(kMostThreads) SoftmaxLongRows(const SoftmaxJob job) {
  for (size_t row = blockIdx.x; row < job.x.rows; row += gridDim.x) SoftmaxRow<Type>(job, row);
}

template <class Type>
__global__ void __launch_bounds__(kMostHoldingThreads, 2) SoftmaxHeldRow(const SoftmaxJob job) {
  const size_t row = blockIdx.x;
  constexpr int kValues = kLanes<Type>;
  const LogitScale scale = job.softmax.scale;
  const Logits<Type> logits(job, row);
  const auto column = [](int chunk) { return (chunk * blockDim.x + threadIdx.x) * kValues; };
  float values[kHeldChunks][kValues];
#pragma unroll
  for (int c = 0; c < kHeldChunks; ++c) logits.Read(column(c), values[c]);

  float most = kMasked;
#pragma unroll
  for (int i = 0; i < kHeldChunks * kValues; ++i)
    most = fmaxf(most, values[i / kValues][i % kValues]);
  const float top = Score(Thread(), scale, AcrossBlock(most, kMasked, Most()));

  if (scale.inverse_cap != 0) {
#pragma unroll
    for (int i = 0; i < kHeldChunks * kValues; ++i) {
      float& value = values[i / kValues][i % kValues];
      const float score = Score(Thread(), scale, value);
      value = value == kMasked ? kMasked : score;
    }
  }
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kHeldChunks * kValues; ++i) {
    float& value = values[i / kValues][i % kValues];
    value = Weight(Thread(), scale, value, top);
    sum += value;
  }
  // A masked column has a weight of 0, unless the row has a NaN or +inf, or is all masked.
  sum = AcrossBlock(sum, 0, Sum());
  if (!(sum > 0)) return SoftmaxRow<Type>(job, row);
  const float inverse_sum = 1 / sum;

#pragma unroll
  for (int c = 0; c < kHeldChunks; ++c) {
    if (column(c) >= job.x.cols) break;
#pragma unroll
    for (float& value : values[c]) value *= inverse_sum;
    Store<Type>(values[c], job.x.cols - column(c), At<Type>(job.out, row, column(c)));
  }
}

}  // namespace

void QueueSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out, cudaStream_t stream) {
  const size_t threads = RoundUp(DivCeil(x.RowBytes(), kHeldChunks * sizeof(Piece)), kWarp);
  const bool held = threads <= kMostHoldingThreads && x.rows <= kMaxBlocks;
  WithType(x.dtype, [&](auto type) {
    using Type = decltype(type);
    Launch(held ? SoftmaxHeldRow<Type> : SoftmaxLongRows<Type>,
           {std::min(x.rows, kMaxBlocks), std::min<size_t>(threads, kMostThreads)},
           SoftmaxJob{softmax, x, out}, stream);
  });
}

}  // namespace sluice::cuda
