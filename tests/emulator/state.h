// What the files of the emulated runtime share.
#ifndef SLUICE_TESTS_EMULATOR_STATE_H_
#define SLUICE_TESTS_EMULATOR_STATE_H_

#include <mutex>

#include "tests/emulator/emulator.h"

namespace sluice::emulator {

inline constexpr int kDevices = 3;

inline thread_local int current_device = 0;

// Every runtime call holds one. Taking it is what starts CUDA.
class Lock {
 public:
  Lock() { counts.started = true; }

 private:
  static inline std::recursive_mutex mutex_;
  std::lock_guard<std::recursive_mutex> guard_{mutex_};
};

// Returns `error`, and keeps it for cudaGetLastError.
cudaError_t Raise(cudaError_t error);

// Counts `until` down, and is true when it has reached zero.
inline bool Due(int& until) { return until >= 0 && until-- == 0; }

// Whether a capture is under way that forbids this thread to allocate or free.
bool CaptureForbids();

}  // namespace sluice::emulator

#endif  // SLUICE_TESTS_EMULATOR_STATE_H_
