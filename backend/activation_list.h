// The one list of activations. Kernel tables, tests and benchmarks are all made from it.
#ifndef SLUICE_BACKEND_ACTIVATION_LIST_H_
#define SLUICE_BACKEND_ACTIVATION_LIST_H_

#include "sluice/sluice.h"

// X(enumerator, formula), in the order of the enumerators.
#define SLUICE_ACTIVATIONS(X)          \
  X(SLUICE_TANH, Tanh)                 \
  X(SLUICE_GELU, Gelu)                 \
  X(SLUICE_GELU_CDF, GeluCdf)          \
  X(SLUICE_FAST_GELU, FastGelu)        \
  X(SLUICE_FAST_GELU_CDF, FastGeluCdf) \
  X(SLUICE_GELU_ERF, GeluErf)          \
  X(SLUICE_QUICK_GELU, QuickGelu)      \
  X(SLUICE_SIGMOID, Sigmoid)           \
  X(SLUICE_SILU, Silu)                 \
  X(SLUICE_RELU, Relu)                 \
  X(SLUICE_RELU2, Relu2)               \
  X(SLUICE_TANH_PRIME, TanhPrime)

namespace sluice {

struct NamedActivation {
  sluice_activation f;
  const char* name;
};

#define SLUICE_NAME(enumerator, formula) {enumerator, #formula},
inline constexpr NamedActivation kActivations[] = {SLUICE_ACTIVATIONS(SLUICE_NAME)};
#undef SLUICE_NAME

inline constexpr int kActivationCount = sizeof(kActivations) / sizeof(kActivations[0]);

#define SLUICE_CHECK_PLACE(enumerator, formula) \
  static_assert(kActivations[enumerator].f == (enumerator), "tables are indexed by enumerator");
SLUICE_ACTIVATIONS(SLUICE_CHECK_PLACE)
#undef SLUICE_CHECK_PLACE

}  // namespace sluice

#endif  // SLUICE_BACKEND_ACTIVATION_LIST_H_
