// cuda/gpu.h for a build without a CUDA toolkit.

#include "backend/failure.h"
#include "cuda/gpu.h"

namespace sluice::cuda {

int DeviceCount() { return 0; }

const char* WhyUnusable(int /*device*/) { return "this build has no CUDA backend"; }

int DeviceOf(const void* /*data*/) { return kNotCudaMemory; }

std::unique_ptr<Gpu> CreateBackend(int device, const char* /*name*/, void* /*stream*/) {
  Fail(SLUICE_UNAVAILABLE, "%s", WhyUnusable(device));
}

}  // namespace sluice::cuda
