#include "cpu/threads/forks.h"

#include <atomic>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace sluice::cpu {
namespace {

std::atomic<int> depth{0};

#ifndef _WIN32
[[maybe_unused]] const int kHandler = pthread_atfork(nullptr, nullptr, [] { ++depth; });
#endif

}  // namespace

int ForkDepth() { return depth.load(std::memory_order_relaxed); }

}  // namespace sluice::cpu
