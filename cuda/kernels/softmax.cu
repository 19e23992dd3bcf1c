// Softmax, one block for each row, in three passes: the maximum, the sum of the weights, the
// division. The later passes read from cache, and computing a weight twice is cheaper than storing
// it.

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
  const Logits<Type> logits{At<Type>(job.x, row), Column(job.softmax.begin, row, 0, cols),
                            Column(job.softmax.end, row, cols, cols)};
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
__global__ void __launch_bounds__(kMostThreads) SoftmaxRows(const SoftmaxJob job) {
  for (size_t row = blockIdx.x; row < job.x.rows; row += gridDim.x) SoftmaxRow<Type>(job, row);
}

}  // namespace

void QueueSoftmax(const Softmax& softmax, const Matrix& x, const Matrix& out, cudaStream_t stream) {
  // About four 128-bit loads for each thread.
  const size_t threads = std::min<size_t>(RoundUp(DivCeil(x.RowBytes(), 64), kWarp), kMostThreads);
  WithType(x.dtype, [&](auto type) {
    Launch(SoftmaxRows<decltype(type)>, std::min(x.rows, kMaxBlocks),
           static_cast<unsigned>(threads), SoftmaxJob{softmax, x, out}, stream);
  });
}

}  // namespace sluice::cuda
