// Runs the real CUDA sources on the CPU, so that a machine without a GPU can test them.
//
// Each CUDA thread is a fiber. A warp runs as far ahead of the others as barriers allow, and warps
// and blocks take turns at going first, so a missing barrier gives a wrong result. A stream runs
// nothing until something waits for it, and neither cudaFree nor cudaStreamDestroy waits, so a
// missing wait does too. A kernel that may start early starts before the one it follows. Device and
// shared memory have exactly the size asked for, which lets ASan see overruns, and UBSan sees
// misaligned vector accesses.
//
// These go unseen: a missing memory fence, a launch beyond the kernel's __launch_bounds__, and the
// size of __shared__ variables, which also keep their values from one block to the next.
//
// There are three devices, and the last has no kernel image. They are Hoppers, unless
// $SLUICE_EMULATED_SM names another architecture, such as 75. None of this says anything of speed.
#ifndef SLUICE_TESTS_EMULATOR_EMULATOR_H_
#define SLUICE_TESTS_EMULATOR_EMULATOR_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <functional>

namespace sluice::emulator {

// What tests can arrange.
struct Settings {
  static int DefaultArchitecture();

  int architecture = DefaultArchitecture();
  size_t device_bytes = size_t{1} << 36;
  int allocations_until_failure = -1;  // that one fails; negative for never
  int launches_until_failure = -1;     // likewise, and the next wait reports it
  bool kernels_do_nothing = false;
  bool only_outer_blocks = false;  // runs two blocks at each end of a grid
  bool blas_declines = false;
};

// What tests can observe.
struct Counts {
  bool started = false;
  int allocations = 0;
  int live_allocations = 0;
  int waits = 0;
  int launches = 0;
  int blas_calls = 0;
  int most_busy_streams = 0;
};

extern Settings settings;
extern Counts counts;

// ---- Between the emulator's own files ----

// Runs `thread` as every thread of a grid. If there is a `previous` kernel, that runs only when a
// thread waits for it.
void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread,
             std::function<void()> previous);

// In a kernel: lets other threads run until that holds.
void SleepUntil(const std::function<bool()>& condition);

cudaError_t Enqueue(cudaStream_t stream, const std::function<void()>& work);

// Whether all these bytes lie in one allocation of that type.
bool Holds(const void* data, size_t bytes, cudaMemoryType type);

}  // namespace sluice::emulator

#endif  // SLUICE_TESTS_EMULATOR_EMULATOR_H_
