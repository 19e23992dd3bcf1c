// sluice_softmax_options, as the kernels use them.
#ifndef SLUICE_BACKEND_SOFTMAX_H_
#define SLUICE_BACKEND_SOFTMAX_H_

#include <cstdint>

namespace sluice {

// A logit x counts as factor x, or with a cap as factor tanh(x before_cap inverse_cap).
struct LogitScale {
  float factor;
  float before_cap;
  float inverse_cap;  // 0 without a cap
};

struct Softmax {
  LogitScale scale;
  const int32_t* begin;  // one for each row, in x's memory, or null
  const int32_t* end;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_SOFTMAX_H_
