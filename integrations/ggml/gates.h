// ggml's activations and gates, in Sluice's terms.
#ifndef SLUICE_INTEGRATIONS_GGML_GATES_H_
#define SLUICE_INTEGRATIONS_GGML_GATES_H_

#include <ggml.h>

#include <optional>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

struct Gating {
  sluice_activation activation;
  GateOptions options = {};
};

// What a GLU or a UNARY node computes, if Sluice has it.
std::optional<Gating> GatingOfGlu(const ggml_tensor& glu);
std::optional<Gating> GatingOfUnary(const ggml_tensor& unary);

// For a GLU with one operand, whose rows hold both halves: whether up is the first of them.
bool IsUpFirst(const ggml_tensor& glu);

void RunGlu(Context& context, const ggml_tensor& glu);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GATES_H_
