// A layer's weights on a GPU. Borrowed ones are the caller's matrix. Packed floats are a copy with
// aligned rows, and packed blocks are in the panels of cuda/kernels/panels.cuh.
#ifndef SLUICE_CUDA_WEIGHTS_H_
#define SLUICE_CUDA_WEIGHTS_H_

#include "backend/backend.h"
#include "cuda/kernels/kernels.h"
#include "cuda/runtime.h"

namespace sluice::cuda {

class GpuWeights final : public Weights {
 public:
  // `device_index` is current. Copies are made on `stream`, and have finished on return.
  GpuWeights(const char* backend_name, int device_index, const Matrix& source,
             const sluice_weights_options& options, cudaStream_t stream);
  // Waits for the queued calls that may read them.
  ~GpuWeights() override;

  void Read(const Matrix& out) const override;

  const Layer& layer() const { return layer_; }
  sluice_precision precision() const { return precision_; }

 private:
  Layer layer_;
  sluice_precision precision_;
  Memory copy_;
  Memory bias_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_WEIGHTS_H_
