// Floats to Q8_0 or Q4_0, a thread for each block of 32.

#include "backend/quantizers.h"
#include "cuda/kernels/block.cuh"
#include "cuda/kernels/kernels.h"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 128;

struct QuantizeJob {
  Matrix x;
  Matrix out;
};

template <class Quantizer>
__global__ void __launch_bounds__(kThreads) Quantize(const QuantizeJob job) {
  const size_t across = job.x.cols / kQuantizedValues;
  const size_t item = size_t{blockIdx.x} * kThreads + threadIdx.x;
  const size_t row = item / across;
  const size_t block = item % across;
  if (row >= job.x.rows) return;

  float values[kQuantizedValues];
  FetchAny(job.x, row, block * kQuantizedValues, values);
  uint16_t* to = At<F16>(job.out, row, block * (1 + Quantizer::kCodeWords));
  StoreOne<F16>(Quantizer::Quantize(values, to + 1), to);
}

}  // namespace

void QueueQuantize(const Matrix& x, const Matrix& out, cudaStream_t stream) {
  WithQuantizer(out.dtype, [&](auto quantizer) {
    Launch(Quantize<decltype(quantizer)>,
           {DivCeil(x.rows * (x.cols / kQuantizedValues), kThreads), kThreads}, QuantizeJob{x, out},
           stream);
  });
}

}  // namespace sluice::cuda
