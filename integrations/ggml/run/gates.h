// ggml's activations and gates, in Sluice's terms.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_GATES_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_GATES_H_

#include <optional>

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Indices into a GLU's op_params.
enum GluParameter : uint8_t { kGluKind, kGluSwapped, kGluAlpha, kGluLimit };

struct Gating {
  sluice_activation activation;
  GateOptions options = {};
};

// What a GLU or a UNARY node computes, if Sluice has it.
std::optional<Gating> GatingOfGlu(const Tensor& glu);
std::optional<Gating> GatingOfUnary(const Tensor& unary);

// For a GLU with one operand, whose rows hold both halves: whether up is the first of them.
bool IsUpFirst(const Tensor& glu);

void RunGlu(Context& context, const Tensor& glu);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_GATES_H_
