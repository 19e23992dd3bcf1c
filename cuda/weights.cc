#include "cuda/weights.h"

#include "backend/buffer.h"
#include "backend/failure.h"

namespace sluice::cuda {

GpuWeights::GpuWeights(const char* backend_name, int device_index, const Matrix& source,
                       const sluice_weights_options& options, cudaStream_t stream)
    : Weights(backend_name, device_index, source, options.storage),
      matrix_(source),
      input_dtype_(options.precision == SLUICE_PRECISION_FAST ? dtype : SLUICE_F32) {
  if (options.storage == SLUICE_BORROW && source.memory != SLUICE_CUDA) {
    Fail(SLUICE_UNSUPPORTED,
         "backend %s cannot borrow host memory; pack the matrix, or put it in CUDA memory",
         backend_name);
  }
  if (options.bias != nullptr) {
    bias_ = Allocate(Place::kDevice, SaturatingMulAdd(outputs, sizeof(float)), "the bias");
  }
  if (options.storage == SLUICE_PACK) {
    matrix_ = AlignedLike(source, dtype);
    copy_ = Allocate(Place::kDevice, SaturatingMulAdd(outputs, matrix_.stride), "packed weights");
    matrix_.data = copy_.get();
    QueueCopy(source, matrix_, stream);
  } else {
    copy_ = Allocate(Place::kDevice, 1, "borrowed weights");  // only for the destructor to free
  }
  const size_t biases = bias_ != nullptr ? outputs : 0;
  CopyNow(RowOfWords(options.bias, biases), RowOfWords(bias_.get(), biases), stream);
}

// cudaFree waits for queued calls that still read the weights. cudaDeviceSynchronize would too, but
// would invalidate any graph that the host is capturing, on any thread.
GpuWeights::~GpuWeights() {
  const DeviceScope scope(device);
  copy_.reset();
  bias_.reset();
}

void GpuWeights::Read(const Matrix& out) const {
  const DeviceScope scope(device);
  Check(scope.error(), "select the GPU");
  CopyNow(matrix_, out, cudaStreamPerThread);
}

}  // namespace sluice::cuda
