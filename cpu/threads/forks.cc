#include "cpu/threads/forks.h"

#include <atomic>

#include "backend/system.h"

namespace sluice::cpu {
namespace {

std::atomic<int> depth{0};

[[maybe_unused]] const bool kHandler = OnFork(nullptr, [] { ++depth; });

}  // namespace

int ForkDepth() { return depth.load(std::memory_order_relaxed); }

}  // namespace sluice::cpu
