// What the choice of a kernel and of its launch depends on.
#ifndef SLUICE_CUDA_DEVICE_H_
#define SLUICE_CUDA_DEVICE_H_

#include <cstddef>

namespace sluice::cuda {

struct Device {
  // That device is current.
  explicit Device(int index);

  size_t multiprocessors;
  // Whether the device has these, and the library has code that uses them.
  bool has_wgmma;
  bool has_early_start;  // a kernel may start while the one before it finishes
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_DEVICE_H_
