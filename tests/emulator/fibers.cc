// A block's threads, as fibers that switch at barriers and shuffles.

#include <cstdio>
#include <cstdlib>
#include <vector>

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

enum class State { kReady, kAtShuffle, kAtBarrier, kFinished };

struct Stack {
  void* pointer = nullptr;
  const void* bottom = nullptr;
  size_t bytes = 0;
};

struct Fiber {
  Stack stack;
  State state;
  unsigned shuffles;
  float offered[2];  // by turns: a lane may offer its next value before others have read its last
};

Stack scheduler;
Fiber fibers[kMostThreads];
alignas(64) std::byte stacks[kMostThreads][kStackBytes + 64];  // the 64 spreads them over the cache
const std::function<void()>* kernel;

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
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  Switch(fiber.stack, scheduler);
}

[[noreturn]] void RunThreads() {
#if SLUICE_ASAN
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.bottom, &scheduler.bytes);
#endif
  for (;;) {
    (*kernel)();
    Yield(State::kFinished);
  }
}

void Resume(unsigned thread) {
  Stack& stack = fibers[thread].stack;
  if (stack.pointer == nullptr) {
    // Six registers, the address to start at, and a return address for it.
    void** frame = reinterpret_cast<void**>(stacks[thread] + kStackBytes) - 8;
    frame[6] = reinterpret_cast<void*>(RunThreads);
    stack = {frame, stacks[thread], kStackBytes};
  }
  threadIdx.x = thread;
  Switch(scheduler, stack);
}

[[noreturn]] void Diverged(const char* where) {
  std::fprintf(stderr, "emulator: only some threads of block %u reached a %s\n", blockIdx.x, where);
  std::abort();
}

// Until each lane has finished or is at a barrier. Returns how many are at one.
unsigned RunWarp(unsigned first, bool backwards) {
  for (;;) {
    unsigned shuffling = 0;
    unsigned waiting = 0;
    for (unsigned i = 0; i < kWarp; ++i) {
      const unsigned thread = first + (backwards ? kWarp - 1 - i : i);
      if (fibers[thread].state != State::kFinished) Resume(thread);
      shuffling += fibers[thread].state == State::kAtShuffle;
      waiting += fibers[thread].state == State::kAtBarrier;
    }
    if (shuffling == 0) return waiting;
    if (shuffling != kWarp) Diverged("shuffle");
  }
}

void RunBlock(unsigned threads, bool backwards) {
  for (unsigned i = 0; i < threads; ++i) {
    fibers[i].state = State::kReady;
    fibers[i].shuffles = 0;
  }
  for (;;) {
    unsigned waiting = 0;
    for (unsigned i = 0; i < threads; i += kWarp) {
      waiting += RunWarp(backwards ? threads - kWarp - i : i, backwards);
    }
    if (waiting == 0) return;
    if (waiting != threads) Diverged("barrier");
  }
}

}  // namespace

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  static unsigned grids = 0;
  const bool backwards = ++grids % 2 == 0;
  kernel = &thread;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (unsigned i = 0; i < blocks; ++i) {
    if (settings.only_outer_blocks && i == 2 && blocks > 4) i = blocks - 2;
    blockIdx.x = backwards ? blocks - 1 - i : i;
    RunBlock(threads, (grids / 2 + i) % 2 == 0);
  }
}

}  // namespace sluice::emulator

void __syncthreads() { sluice::emulator::Yield(sluice::emulator::State::kAtBarrier); }

float __shfl_xor_sync(unsigned /*mask*/, float value, int distance) {
  using sluice::emulator::fibers;
  const unsigned turn = fibers[threadIdx.x].shuffles++ % 2;
  fibers[threadIdx.x].offered[turn] = value;
  sluice::emulator::Yield(sluice::emulator::State::kAtShuffle);
  return fibers[threadIdx.x ^ distance].offered[turn];
}
