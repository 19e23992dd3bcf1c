// A block's threads, as fibers that switch at barriers and shuffles.

#include <algorithm>
#include <utility>
#include <vector>

#include "cuda/kernels/ptx.cuh"
#include "tests/emulator/emulator.h"

#if defined(__SANITIZE_ADDRESS__)
#define SLUICE_ASAN 1
#elif defined(__has_feature)
#define SLUICE_ASAN __has_feature(address_sanitizer)
#else
#define SLUICE_ASAN 0
#endif
#if SLUICE_ASAN
#include <sanitizer/common_interface_defs.h>
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Saves the callee-saved registers and the stack pointer, and resumes `to`. swapcontext would do,
// but makes a system call at each of the hundreds of millions of switches.
extern "C" void sluice_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .local sluice_switch_stacks
sluice_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace sluice::emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = 64 << 10;

enum class State { kReady, kAtShuffle, kAtBarrier, kAsleep, kFinished };

struct Stack {
  void* pointer = nullptr;
  const void* bottom = nullptr;
  size_t bytes = 0;
};

struct Fiber {
  Stack stack;
  State state;
  unsigned exchanges;
  const std::function<bool()>* wakes;
};

// A grid that is running. There are two of these, for a kernel that waits for the one before it.
struct Grid {
  Stack scheduler;
  Fiber fibers[kMostThreads];
  // By turns: a lane may offer its next value before others have read its last.
  Offers offers[kMostThreads / kWarp][2];
  const std::function<void()>* kernel;
  std::function<void()> previous;
  std::vector<std::byte> shared;
};

Grid grids[2];
Grid* grid = nullptr;
// The 64 spreads them over the cache.
alignas(64) std::byte stacks[2][kMostThreads][kStackBytes + 64];

void Switch(Stack& from, Stack& to) {
#if SLUICE_ASAN
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.bottom, to.bytes);
  sluice_switch_stacks(&from.pointer, to.pointer);
  __sanitizer_finish_switch_fiber(fake_stack, &to.bottom, &to.bytes);
#else
  sluice_switch_stacks(&from.pointer, to.pointer);
#endif
}

void Yield(State state) {
  Fiber& fiber = grid->fibers[threadIdx.x];
  fiber.state = state;
  Switch(fiber.stack, grid->scheduler);
}

[[noreturn]] void RunThreads() {
#if SLUICE_ASAN
  __sanitizer_finish_switch_fiber(nullptr, &grid->scheduler.bottom, &grid->scheduler.bytes);
#endif
  for (;;) {
    (*grid->kernel)();
    Yield(State::kFinished);
  }
}

void Resume(unsigned thread) {
  Stack& stack = grid->fibers[thread].stack;
  if (stack.pointer == nullptr) {
    // Six registers, the address to start at, and a return address for it.
    void** frame = reinterpret_cast<void**>(stacks[grid - grids][thread] + kStackBytes) - 8;
    frame[6] = reinterpret_cast<void*>(RunThreads);
    stack = {frame, stacks[grid - grids][thread], kStackBytes};
  }
  threadIdx.x = thread;
  Switch(grid->scheduler, stack);
}

// If all of these threads are in that state, lets them go on.
bool Release(unsigned first, unsigned count, State state) {
  Fiber* const fibers = grid->fibers + first;
  if (std::any_of(fibers, fibers + count, [&](const Fiber& f) { return f.state != state; }))
    return false;
  for (unsigned i = 0; i < count; ++i) fibers[i].state = State::kReady;
  return true;
}

// Until no lane can go on. Returns whether any did.
bool RunWarp(unsigned first, bool backwards) {
  bool moved = false;
  do {
    for (unsigned i = 0; i < kWarp; ++i) {
      const unsigned thread = first + (backwards ? kWarp - 1 - i : i);
      const Fiber& fiber = grid->fibers[thread];
      if (fiber.state == State::kReady || (fiber.state == State::kAsleep && (*fiber.wakes)())) {
        Resume(thread);
        moved = true;
      }
    }
  } while (Release(first, kWarp, State::kAtShuffle));
  return moved;
}

void RunBlock(unsigned threads, bool backwards) {
  for (unsigned i = 0; i < threads; ++i) {
    grid->fibers[i].state = State::kReady;
    grid->fibers[i].exchanges = 0;
  }
  while (!Release(0, threads, State::kFinished)) {
    bool moved = Release(0, threads, State::kAtBarrier);
    for (unsigned i = 0; i < threads; i += kWarp) {
      moved |= RunWarp(backwards ? threads - kWarp - i : i, backwards);
    }
    if (!moved) Misused("a block is stuck: only some of its threads reached a barrier or shuffle");
  }
}

}  // namespace

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread,
             std::function<void()> previous) {
  static unsigned count = 0;
  const unsigned turn = ++count;
  Grid* const outer = std::exchange(grid, grid == nullptr ? &grids[0] : &grids[1]);
  const dim3 saved[] = {threadIdx, blockIdx, blockDim, gridDim};

  grid->kernel = &thread;
  grid->previous = std::move(previous);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  const unsigned blocks = gridDim.x;
  for (unsigned i = 0; i < blocks; ++i) {
    if (settings.only_outer_blocks && i == 2 && blocks > 4) i = blocks - 2;
    blockIdx.x = turn % 2 == 0 ? blocks - 1 - i : i;
    grid->shared = std::vector<std::byte>(config.dynamicSmemBytes, std::byte{0xFF});  // NaN
    RunBlock(blockDim.x, (turn / 2 + i) % 2 == 0);
  }
  if (grid->previous) Misused("a kernel that started early never waited for the one before it");

  grid = outer;
  threadIdx = saved[0], blockIdx = saved[1], blockDim = saved[2], gridDim = saved[3];
}

void SleepUntil(const std::function<bool()>& condition) {
  if (condition()) return;
  grid->fibers[threadIdx.x].wakes = &condition;
  Yield(State::kAsleep);
}

const Offers& Exchange(uint32_t offer) {
  Offers& offers = grid->offers[threadIdx.x / kWarp][grid->fibers[threadIdx.x].exchanges++ % 2];
  offers[threadIdx.x % kWarp] = offer;
  Yield(State::kAtShuffle);
  return offers;
}

}  // namespace sluice::emulator

void __syncthreads() { sluice::emulator::Yield(sluice::emulator::State::kAtBarrier); }

std::byte* sluice::cuda::ptx::DynamicShared() { return emulator::grid->shared.data(); }

void sluice::cuda::ptx::AwaitPreviousKernel() {
  if (emulator::grid->previous) std::exchange(emulator::grid->previous, nullptr)();
}
