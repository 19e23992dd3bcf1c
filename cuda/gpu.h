// The CUDA backend's entry header: all that the dispatcher sees of it. Nothing here needs a CUDA
// header, and without a toolkit cuda/absent.cc implements it.
#ifndef SLUICE_CUDA_GPU_H_
#define SLUICE_CUDA_GPU_H_

#include <cstddef>
#include <memory>

#include "backend/backend.h"
#include "backend/matrix.h"

namespace sluice::cuda {

inline constexpr int kMaxDevices = 64;

// How many devices the driver has, usable or not. 0 without a driver.
int DeviceCount();

// Null if Sluice can run on that device. Finding out starts CUDA there.
const char* WhyUnusable(int device);

// The device that holds `data`, or one of these.
inline constexpr int kAnyDevice = -1;  // managed or mapped memory
inline constexpr int kNotCudaMemory = -2;
int DeviceOf(const void* data);

// Calls on CUDA memory are queued on the caller's stream. Calls on host memory are carried to the
// device and back before they return. Weights must be this device's.
class Gpu : public Backend {
 public:
  virtual int DeviceIndex() const = 0;
  virtual void SetStream(void* stream) = 0;
  virtual void ReleaseStream() = 0;

  // Whether weights of this size would leave the device enough memory to run them.
  virtual bool HasRoomFor(size_t bytes) const = 0;

  // Between any two memories, after the work on the caller's stream. Finishes before it returns.
  virtual void Copy(const Matrix& from, const Matrix& to) = 0;
};

// `device` is usable, and `name` outlives everything that the backend makes.
std::unique_ptr<Gpu> CreateBackend(int device, const char* name, void* stream);

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_GPU_H_
