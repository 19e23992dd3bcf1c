// Which devices there are, and what code the library has for them.

#include <algorithm>

#include "cuda/device.h"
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
  int architecture = 0;
  const cudaError_t error =
      scope.error() != cudaSuccess ? scope.error() : FindKernelImage(architecture);
  if (error == cudaSuccess) return nullptr;
  cudaGetLastError();
  return cudaGetErrorString(error);
}

Device::Device(int index) {
  int count = 0;
  int architecture = 0;
  int driver = 0;
  Check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, index), "query the GPU");
  Check(FindKernelImage(architecture), "look up a kernel");
  Check(cudaDriverGetVersion(&driver), "query the driver");
  multiprocessors = count;
  has_wgmma = HasWgmmaImage();
  // Before CUDA 12.3, a graph cannot capture such a launch.
  has_early_start = architecture >= 90 && std::min(driver, CUDART_VERSION) >= 12030;
}

int DeviceOf(const void* data) {
  cudaPointerAttributes attributes{};
  Check(cudaPointerGetAttributes(&attributes, data), "look up a pointer");
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device;
  return attributes.type == cudaMemoryTypeUnregistered ? kNotCudaMemory : kAnyDevice;
}

}  // namespace sluice::cuda
