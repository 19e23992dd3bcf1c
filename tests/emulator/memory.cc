// Allocations and copies.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "tests/emulator/state.h"

namespace sluice::emulator {
namespace {

// From this size up, memory is mapped, and costs nothing until it is touched.
constexpr size_t kMappedBytes = size_t{16} << 20;

struct Allocation {
  size_t bytes;
  cudaMemoryType type;
  int device;
};

std::map<uintptr_t, Allocation> allocations;
size_t used_bytes[kDevices];

// The allocation that `data` points into, and how many of its bytes are left from there.
Allocation Find(const void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  auto after = allocations.upper_bound(address);
  if (after != allocations.begin()) {
    const auto& [start, allocation] = *--after;
    if (address < start + allocation.bytes) {
      return {start + allocation.bytes - address, allocation.type, allocation.device};
    }
  }
  return {SIZE_MAX, cudaMemoryTypeUnregistered, -1};
}

size_t FreeBytes() {
  return settings.device_bytes - std::min(settings.device_bytes, used_bytes[current_device]);
}

cudaError_t Allocate(void** data, size_t bytes, cudaMemoryType type) {
  const Lock lock;
  if (CaptureForbids()) return Raise(cudaErrorStreamCaptureUnsupported);
  ++counts.allocations;
  if (Due(settings.allocations_until_failure) ||
      (type == cudaMemoryTypeDevice && bytes > FreeBytes())) {
    return Raise(cudaErrorMemoryAllocation);
  }
  if (bytes >= kMappedBytes) {
    *data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*data == MAP_FAILED) return Raise(cudaErrorMemoryAllocation);
  } else {
    if (posix_memalign(data, 256, bytes) != 0) return Raise(cudaErrorMemoryAllocation);
    std::memset(*data, 0xFF, bytes);  // NaN
  }
  allocations[reinterpret_cast<uintptr_t>(*data)] = {bytes, type, current_device};
  if (type == cudaMemoryTypeDevice) used_bytes[current_device] += bytes;
  ++counts.live_allocations;
  return cudaSuccess;
}

cudaError_t Release(void* data, cudaMemoryType type) {
  const Lock lock;
  const auto found = allocations.find(reinterpret_cast<uintptr_t>(data));
  if (found == allocations.end() || found->second.type != type) return Raise(cudaErrorInvalidValue);
  if (CaptureForbids()) return cudaDeviceSynchronize();  // which fails, and ruins the capture
  const Allocation allocation = found->second;
  allocations.erase(found);
  if (type == cudaMemoryTypeDevice) used_bytes[allocation.device] -= allocation.bytes;
  --counts.live_allocations;
  allocation.bytes >= kMappedBytes ? static_cast<void>(munmap(data, allocation.bytes))
                                   : std::free(data);
  return cudaSuccess;
}

}  // namespace

bool Holds(const void* data, size_t bytes, cudaMemoryType type) {
  const Lock lock;
  const Allocation allocation = Find(data);
  return allocation.type == type && bytes <= allocation.bytes;
}

}  // namespace sluice::emulator

using namespace sluice::emulator;  // NOLINT(google-build-using-namespace)

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return Allocate(data, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return Allocate(data, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* data) { return Release(data, cudaMemoryTypeDevice); }
cudaError_t cudaFreeHost(void* data) { return Release(data, cudaMemoryTypeHost); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Lock lock;
  *free = FreeBytes();
  *total = settings.device_bytes;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  const Lock lock;
  const Allocation allocation = Find(data);
  *attributes = {allocation.type, allocation.device};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const Lock lock;
  const Allocation target = Find(to);
  const Allocation source = Find(from);
  if (bytes > target.bytes || bytes > source.bytes) return Raise(cudaErrorInvalidValue);
  const cudaError_t error = Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  // Only pinned memory is copied in the background.
  const bool pageable =
      target.type == cudaMemoryTypeUnregistered || source.type == cudaMemoryTypeUnregistered;
  return error == cudaSuccess && pageable ? cudaStreamSynchronize(stream) : error;
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (width > std::min(to_pitch, from_pitch) || std::max(to_pitch, from_pitch) > INT32_MAX) {
    return Raise(cudaErrorInvalidPitchValue);
  }
  cudaError_t error = cudaSuccess;
  for (size_t row = 0; row < height && error == cudaSuccess; ++row) {
    error = cudaMemcpyAsync(static_cast<char*>(to) + row * to_pitch,
                            static_cast<const char*>(from) + row * from_pitch, width, kind, stream);
  }
  return error;
}
