// Devices and errors.

#include <utility>

#include "tests/emulator/state.h"

namespace sluice::emulator {

Settings settings;
Counts counts;

static thread_local cudaError_t last_error = cudaSuccess;

cudaError_t Raise(cudaError_t error) { return last_error = error; }

cudaError_t FindImage() {
  return current_device == kDevices - 1 ? Raise(cudaErrorNoKernelImageForDevice) : cudaSuccess;
}

}  // namespace sluice::emulator

using namespace sluice::emulator;  // NOLINT(google-build-using-namespace)

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t /*error*/) { return "emulated"; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available";
    case cudaErrorLaunchFailure:
      return "unspecified launch failure";
    default:
      return "the runtime was misused";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Lock lock;
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const Lock lock;
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return Raise(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}
