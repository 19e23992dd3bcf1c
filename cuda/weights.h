// A layer's weights on a GPU: the caller's row-major matrix, borrowed or copied with aligned rows.
#ifndef SLUICE_CUDA_WEIGHTS_H_
#define SLUICE_CUDA_WEIGHTS_H_

#include "backend/backend.h"
#include "cuda/runtime.h"

namespace sluice::cuda {

class GpuWeights final : public Weights {
 public:
  // `device_index` is current. Copies are made on `stream`, and have finished on return.
  GpuWeights(const char* backend_name, int device_index, const Matrix& source,
             const sluice_weights_options& options, cudaStream_t stream);
  ~GpuWeights() override;

  void Read(const Matrix& out) const override;

  const Matrix& matrix() const { return matrix_; }
  const float* bias() const { return reinterpret_cast<const float*>(bias_.get()); }

  // What inputs may be rounded to: the weights' own type at fast precision, else f32.
  sluice_dtype input_dtype() const { return input_dtype_; }

 private:
  Matrix matrix_;
  sluice_dtype input_dtype_;
  Memory copy_;
  Memory bias_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_WEIGHTS_H_
