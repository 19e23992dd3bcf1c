// CUDA's runtime, with its errors as Failures and its resources owned.
#ifndef SLUICE_CUDA_RUNTIME_H_
#define SLUICE_CUDA_RUNTIME_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "backend/matrix.h"
#include "backend/portable.h"

namespace sluice::cuda {

// Fails with CUDA's own text unless `error` is success. `doing` completes "cannot ...".
void Check(cudaError_t error, const char* doing);

// For its lifetime, `device` is current, and this thread may allocate while a graph is being
// captured. Afterwards both are as the caller had them. If the switch fails, so do the calls in it.
class DeviceScope {
 public:
  explicit DeviceScope(int device) noexcept;
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  cudaError_t error() const { return error_; }

 private:
  int restore_ = -1;
  cudaError_t error_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

enum class Place { kDevice, kPinned };

struct FreeMemory {
  void operator()(std::byte* data) const;
  Place place;
};
using Memory = std::unique_ptr<std::byte, FreeMemory>;

// On the current device. Null for no bytes.
Memory Allocate(Place place, size_t bytes, const char* purpose);

// Memory that only grows. What it outgrows stays allocated, because queued work or a captured graph
// may still use it, and freeing would synchronise; growing by half keeps the total in proportion.
class Scratch {
 public:
  explicit Scratch(Place place = Place::kDevice) : place_(place) {}

  std::byte* Reserve(size_t bytes);

 private:
  Place place_;
  size_t size_ = 0;
  std::vector<Memory> allocations_;
};

// Where kernels go, and the scratch that its order makes safe to reuse.
struct Queue {
  cudaStream_t stream = nullptr;
  Scratch scratch;
};

// Rows that start on 16-byte boundaries allow the widest loads, and cuBLASLt's fastest kernels.
inline Matrix AlignedLike(const Matrix& shape, sluice_dtype dtype) {
  const size_t stride = RoundUp(BytesOf(dtype, shape.cols), 16);
  return {nullptr, shape.rows, shape.cols, stride, dtype, SLUICE_CUDA};
}

SLUICE_PORTABLE bool HasAlignedRows(const Matrix& m) {
  return (reinterpret_cast<uintptr_t>(m.data) | m.stride) % 16 == 0;
}

// Queues a copy between matrices of one shape and dtype, in any memories.
void QueueCopy(const Matrix& from, const Matrix& to, cudaStream_t stream);

// The same, and waits for it.
void CopyNow(const Matrix& from, const Matrix& to, cudaStream_t stream);

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_RUNTIME_H_
