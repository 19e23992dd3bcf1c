// sluice_softmax_options, as the kernels use them.
#ifndef SLUICE_BACKEND_SOFTMAX_H_
#define SLUICE_BACKEND_SOFTMAX_H_

#include <cstdint>

namespace sluice {

// How an input x becomes a logit:
//
//   without a cap   logit = factor * x
//   with a cap      logit = factor * tanh(x * before_cap * inverse_cap)
struct LogitScale {
  float factor;
  float before_cap;
  float inverse_cap;  // 0 without a cap
};

struct Softmax {
  LogitScale scale;
  // Row r is masked outside columns [begin[r], end[r]). Each array is in x's memory, or null.
  const int32_t* begin;
  const int32_t* end;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_SOFTMAX_H_
