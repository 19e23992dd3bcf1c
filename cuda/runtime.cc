#include "cuda/runtime.h"

#include <algorithm>
#include <cstdint>

#include "backend/failure.h"

namespace sluice::cuda {

void Check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or it would be blamed on a later call
  Fail(error == cudaErrorMemoryAllocation ? SLUICE_OUT_OF_MEMORY : SLUICE_DEVICE_ERROR,
       "cannot %s: %s (%s)", doing, cudaGetErrorString(error), cudaGetErrorName(error));
}

DeviceScope::DeviceScope(int device) noexcept {
  int current = device;
  error_ = cudaGetDevice(&current);
  if (error_ == cudaSuccess && current != device) {
    error_ = cudaSetDevice(device);
    restore_ = current;
  }
  cudaThreadExchangeStreamCaptureMode(&mode_);
}

DeviceScope::~DeviceScope() {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  if (restore_ >= 0) cudaSetDevice(restore_);
}

void FreeMemory::operator()(std::byte* data) const {
  place == Place::kDevice ? cudaFree(data) : cudaFreeHost(data);
}

Memory Allocate(Place place, size_t bytes, const char* purpose) {
  void* data = nullptr;
  if (bytes != 0) {
    const bool on_device = place == Place::kDevice;
    const cudaError_t error = on_device ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes);
    if (error != cudaSuccess) {
      char doing[100];
      std::snprintf(doing, sizeof(doing), "allocate %zu bytes of %s memory for %s", bytes,
                    on_device ? "GPU" : "pinned", purpose);
      Check(error, doing);
    }
  }
  return {static_cast<std::byte*>(data), FreeMemory{place}};
}

std::byte* Scratch::Reserve(size_t bytes) {
  if (bytes > size_) {
    const size_t size = std::max(bytes, size_ + size_ / 2);
    allocations_.push_back(Allocate(place_, size, "scratch"));
    size_ = size;
  }
  return allocations_.empty() ? nullptr : allocations_.back().get();
}

void QueueCopy(const Matrix& from, const Matrix& to, cudaStream_t stream) {
  if (from.Empty()) return;
  const auto copy = [&](size_t row, size_t bytes) {
    Check(cudaMemcpyAsync(to.Row(row), from.Row(row), bytes, cudaMemcpyDefault, stream), "copy");
  };
  if (from.Dense() && to.Dense()) {
    copy(0, from.rows * from.RowBytes());
  } else if (std::max(from.stride, to.stride) <= INT32_MAX) {  // every device's greatest pitch
    Check(cudaMemcpy2DAsync(to.data, to.stride, from.data, from.stride, from.RowBytes(), from.rows,
                            cudaMemcpyDefault, stream),
          "copy");
  } else {
    for (size_t row = 0; row < from.rows; ++row) copy(row, from.RowBytes());
  }
}

void CopyNow(const Matrix& from, const Matrix& to, cudaStream_t stream) {
  QueueCopy(from, to, stream);
  Check(cudaStreamSynchronize(stream), "finish a copy");
}

}  // namespace sluice::cuda
