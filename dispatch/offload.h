// The account of offload_mib: how many bytes of weights an "auto" context may still put on its GPU.
#ifndef SLUICE_DISPATCH_OFFLOAD_H_
#define SLUICE_DISPATCH_OFFLOAD_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "backend/buffer.h"

namespace sluice {

class OffloadBudget {
 public:
  // Returns its bytes to the budget when it is destroyed: on any thread, even after the context.
  using Loan = std::shared_ptr<void>;

  // 0 for no offloading, and -1 for no limit.
  explicit OffloadBudget(int32_t mib) {
    if (mib == 0) return;
    left_ =
        std::make_shared<std::atomic<size_t>>(mib < 0 ? SIZE_MAX : SaturatingMulAdd(mib, 1 << 20));
  }

  // Null if the budget has less than that left.
  Loan Take(size_t bytes) {
    if (left_ == nullptr || bytes > *left_) return nullptr;
    *left_ -= bytes;
    return {left_.get(), [left = left_, bytes](void* /*counter*/) { *left += bytes; }};
  }

 private:
  std::shared_ptr<std::atomic<size_t>> left_;
};

}  // namespace sluice

#endif  // SLUICE_DISPATCH_OFFLOAD_H_
