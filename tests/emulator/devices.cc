// Devices and errors.

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/emulator/state.h"

namespace sluice::emulator {

Settings settings;
Counts counts;

static thread_local cudaError_t last_error = cudaSuccess;

cudaError_t Raise(cudaError_t error) { return last_error = error; }

int Settings::DefaultArchitecture() {
  const char* name = std::getenv("SLUICE_EMULATED_SM");
  return name != nullptr ? std::atoi(name) : 90;
}

void Misused(const char* how) {
  std::fprintf(stderr, "emulator: %s\n", how);
  std::abort();
}

cudaError_t FindImage(Kernel kernel, cudaFuncAttributes* attributes) {
  if (current_device == kDevices - 1 || (kernel.for_hopper && settings.architecture != 90)) {
    return Raise(cudaErrorNoKernelImageForDevice);
  }
  *attributes = {128, settings.architecture};
  return cudaSuccess;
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

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  *value = 3;  // multiprocessors: few, so that small tests reach every shape of launch
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
