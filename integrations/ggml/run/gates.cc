#include "integrations/ggml/run/gates.h"

#include <cmath>
#include <string_view>

#include "integrations/ggml/run/rows.h"

namespace sluice::ggml {
namespace {

constexpr float kQuickGeluAlpha = 1.702f;  // QuickGelu(x) = x * Sigmoid(alpha * x)

// To ggml a limit of 0 is a clamp like any other. To Sluice it means that there is none.
std::optional<Gating> Clamped(const Tensor& glu, sluice_activation activation, float up_offset) {
  const float limit = FloatParameter(glu, kGluLimit);
  if (!std::isnormal(limit) || limit < 0) return std::nullopt;
  return Gating{activation, {limit, up_offset}};
}

}  // namespace

std::optional<Gating> GatingOfGlu(const Tensor& glu) {
  const std::string_view name = ggml_op_desc(&glu);
  if (name == "SWIGLU") return Gating{SLUICE_SILU};
  if (name == "GEGLU") return Gating{SLUICE_GELU};
  if (name == "REGLU") return Gating{SLUICE_RELU};
  if (name == "GEGLU_ERF") return Gating{SLUICE_GELU_ERF};
  if (name == "GEGLU_QUICK") return Gating{SLUICE_QUICK_GELU};
  if (name == "SWIGLU_CLAMP") return Clamped(glu, SLUICE_SILU, 0);
  if (name == "SWIGLU_OAI" && FloatParameter(glu, kGluAlpha) == kQuickGeluAlpha) {
    return Clamped(glu, SLUICE_QUICK_GELU, 1);
  }
  return std::nullopt;
}

std::optional<Gating> GatingOfUnary(const Tensor& unary) {
  const std::string_view name = ggml_op_desc(&unary);
  if (name == "TANH") return Gating{SLUICE_TANH};
  if (name == "SIGMOID") return Gating{SLUICE_SIGMOID};
  if (name == "RELU") return Gating{SLUICE_RELU};
  if (name == "GELU") return Gating{SLUICE_GELU};
  if (name == "SILU") return Gating{SLUICE_SILU};
  if (name == "GELU_ERF") return Gating{SLUICE_GELU_ERF};
  if (name == "GELU_QUICK") return Gating{SLUICE_QUICK_GELU};
  return std::nullopt;
}

bool IsUpFirst(const Tensor& glu) { return glu.op_params[kGluSwapped] != 0; }

// ggml requires a GLU's operands to have evenly spaced rows.
void RunGlu(Context& context, const Tensor& glu) {
  sluice_matrix gate = AllRows(*glu.src[0]);
  sluice_matrix up = glu.src[1] != nullptr ? AllRows(*glu.src[1]) : gate;
  if (glu.src[1] == nullptr) {
    gate.cols = up.cols = glu.ne[0];
    (IsUpFirst(glu) ? gate : up).data = RowAt(*glu.src[0], 0) + glu.ne[0];
  }
  const Gating gating = *GatingOfGlu(glu);
  context.Gate(gating.activation, gate, up, AllRows(glu), gating.options);
}

}  // namespace sluice::ggml
