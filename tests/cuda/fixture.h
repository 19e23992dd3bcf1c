// For tests that use the CUDA runtime themselves, be it the real one or the emulator. Without a GPU
// they are skipped.
#ifndef SLUICE_TESTS_CUDA_FIXTURE_H_
#define SLUICE_TESTS_CUDA_FIXTURE_H_

#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>

#include "tests/layer_fixture.h"

namespace sluice::test {

inline void Cuda(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Copies rows between any two memories, once the device has finished its work.
inline void CopyMatrix(const sluice_matrix& from, const sluice_matrix& to) {
  Cuda(cudaDeviceSynchronize());
  for (int64_t row = 0; row < from.rows; ++row) {
    Cuda(cudaMemcpyAsync(static_cast<char*>(to.data) + row * to.row_bytes,
                         static_cast<const char*>(from.data) + row * from.row_bytes,
                         Values::Bytes(from.dtype, from.cols), cudaMemcpyDefault, nullptr));
  }
  Cuda(cudaDeviceSynchronize());
}

// A matrix in CUDA memory. It starts `offset` times SizeOf(dtype) into its allocation, and ends
// where that does.
class OnDevice {
 public:
  OnDevice(sluice_dtype dtype, int64_t rows, int64_t cols, int64_t offset = 0, int64_t padding = 0)
      : view_{nullptr, rows,       cols, Values::Bytes(dtype, cols) + padding * SizeOf(dtype),
              dtype,   SLUICE_CUDA} {
    void* data = nullptr;
    Cuda(cudaMalloc(&data, rows * view_.row_bytes + (offset - padding) * SizeOf(dtype)));
    memory_.reset(data);
    view_.data = static_cast<char*>(data) + offset * SizeOf(dtype);
  }

  explicit OnDevice(const Values& values, int64_t offset = 0, int64_t padding = 0)
      : OnDevice(values.dtype(), values.rows(), values.cols(), offset, padding) {
    CopyMatrix(values, view_);
  }

  operator const sluice_matrix&() const { return view_; }  // NOLINT(google-explicit-constructor)

  sluice_matrix Slice(int64_t row, int64_t rows, int64_t col, int64_t cols) const {
    char* data = static_cast<char*>(view_.data) + row * view_.row_bytes + col * SizeOf(view_.dtype);
    return {data, rows, cols, view_.row_bytes, view_.dtype, SLUICE_CUDA};
  }

 private:
  struct Free {
    void operator()(void* data) const {
      cudaDeviceSynchronize();
      cudaFree(data);
    }
  };

  std::unique_ptr<void, Free> memory_;
  sluice_matrix view_;
};

inline Values Download(const sluice_matrix& matrix) {
  Values values(matrix.dtype, matrix.rows, matrix.cols);
  CopyMatrix(matrix, values);
  return values;
}

class OnGpu : public testing::Test, public LayerJudge {
 protected:
  void SetUp() override {
    if (!IsGpu(Backends().front())) GTEST_SKIP() << "there is no usable GPU";
    context = Context("cuda");
  }

  Context context{"cpu"};
  Random random{2026};
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_CUDA_FIXTURE_H_
