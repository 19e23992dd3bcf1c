// Which devices there are, and whether the library has code for them.

#include <algorithm>

#include "cuda/gpu.h"
#include "cuda/kernels/kernels.h"
#include "cuda/runtime.h"

namespace sluice::cuda {
namespace {

struct Driver {
  Driver() : error(cudaGetDeviceCount(&count)) {
    count = error == cudaSuccess ? std::min(count, kMaxDevices) : 0;
    cudaGetLastError();
  }

  int count = 0;
  cudaError_t error;
};

const Driver& GetDriver() {
  static const Driver driver;
  return driver;
}

}  // namespace

int DeviceCount() { return GetDriver().count; }

const char* WhyUnusable(int device) {
  const cudaError_t driver_error = GetDriver().error;
  if (driver_error == cudaErrorInsufficientDriver) {
    return "there is no CUDA driver, or it is older than this build's toolkit";
  }
  if (driver_error != cudaSuccess) return cudaGetErrorString(driver_error);
  if (device >= DeviceCount()) return "there is no such GPU";
  const DeviceScope scope(device);
  const cudaError_t error = scope.error() != cudaSuccess ? scope.error() : FindKernelImage();
  if (error == cudaSuccess) return nullptr;
  cudaGetLastError();
  return cudaGetErrorString(error);
}

int DeviceOf(const void* data) {
  cudaPointerAttributes attributes{};
  Check(cudaPointerGetAttributes(&attributes, data), "look up a pointer");
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device;
  return attributes.type == cudaMemoryTypeUnregistered ? kNotCudaMemory : kAnyDevice;
}

}  // namespace sluice::cuda
