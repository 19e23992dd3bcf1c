// libFuzzer's entry. Besides whole calls, it tries raw bytes as each options struct and as a matrix
// of weights, none of which may crash the library.

#include <algorithm>
#include <cstring>
#include <string>

#include "sluice/sluice.hpp"
#include "tests/fuzz/calls.h"

namespace {

// With room for any `size` that the library accepts.
template <class Struct>
union Raw {
  Raw(const uint8_t* from, size_t size) {
    std::memset(bytes, 0, sizeof(bytes));
    std::memcpy(bytes, from, std::min(size, sizeof(bytes)));
  }
  Struct value;
  uint8_t bytes[4096];
};

void TryRawStructs(const uint8_t* bytes, size_t size) {
  const std::string name(bytes + size / 2, bytes + size);
  Raw<sluice_context_options> context_options(bytes, size);
  context_options.value.backend = name.c_str();
  context_options.value.parallel_for = nullptr;
  sluice_context* created = nullptr;
  sluice_context_create(&context_options.value, &created);
  sluice_context_destroy(created);

  static sluice::Context context("cpu", 1);
  float values[64] = {1, -2, 3};
  const sluice_matrix x = sluice::View(values, 2, 32);
  const Raw<sluice_gate_options> gate_options(bytes, size);
  sluice_gate(context.get(), SLUICE_GELU, &gate_options.value, &x, &x, &x);
  Raw<sluice_softmax_options> softmax_options(bytes, size);
  softmax_options.value.begin = softmax_options.value.end = nullptr;
  sluice_softmax(context.get(), &softmax_options.value, &x, &x);

  Raw<sluice_weights_options> weights_options(bytes, size);
  weights_options.value.bias = nullptr;
  sluice_weights* weights = nullptr;
  sluice_weights_create(context.get(), &x, &weights_options.value, &weights);
  sluice_weights_destroy(weights);

  // Borrowing checks a matrix, and does not read it.
  const Raw<sluice_matrix> matrix(bytes, size);
  const sluice_weights_options borrow{sizeof(borrow), nullptr, SLUICE_BORROW, 0, 0, 0, nullptr};
  sluice_weights_create(context.get(), &matrix.value, &borrow, &weights);
  sluice_weights_destroy(weights);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  if (size == 0) return 0;
  TryRawStructs(bytes, size);
  sluice::test::MakeCall(bytes, size);
  return 0;
}
