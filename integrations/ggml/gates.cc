#include "integrations/ggml/gates.h"

#include <cmath>

#include "integrations/ggml/rows.h"
#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

// Indices into a GLU's op_params.
constexpr uint32_t kSwapped = 1;
constexpr uint32_t kAlpha = 2;
constexpr uint32_t kLimit = 3;

constexpr float kQuickGeluAlpha = 1.702f;  // QuickGelu(x) = x * Sigmoid(alpha * x)

// To ggml a limit of 0 is a clamp like any other. To Sluice it means that there is none.
std::optional<Gating> Clamped(const ggml_tensor& glu, sluice_activation activation,
                              float up_offset) {
  const float limit = ggml_get_op_params_f32(&glu, kLimit);
  if (!std::isnormal(limit) || limit < 0) return std::nullopt;
  return Gating{activation, {limit, up_offset}};
}

}  // namespace

std::optional<Gating> GatingOfGlu(const ggml_tensor& glu) {
  if (ggml_get_glu_op(&glu) == kClampedSwiglu) return Clamped(glu, SLUICE_SILU, 0);
  switch (ggml_get_glu_op(&glu)) {
    case GGML_GLU_OP_REGLU:
      return Gating{SLUICE_RELU};
    case GGML_GLU_OP_GEGLU:
      return Gating{SLUICE_GELU};
    case GGML_GLU_OP_SWIGLU:
      return Gating{SLUICE_SILU};
    case GGML_GLU_OP_GEGLU_ERF:
      return Gating{SLUICE_GELU_ERF};
    case GGML_GLU_OP_GEGLU_QUICK:
      return Gating{SLUICE_QUICK_GELU};
    case GGML_GLU_OP_SWIGLU_OAI:
      if (ggml_get_op_params_f32(&glu, kAlpha) != kQuickGeluAlpha) return std::nullopt;
      return Clamped(glu, SLUICE_QUICK_GELU, 1);
    default:
      return std::nullopt;
  }
}

std::optional<Gating> GatingOfUnary(const ggml_tensor& unary) {
  switch (ggml_get_unary_op(&unary)) {
    case GGML_UNARY_OP_RELU:
      return Gating{SLUICE_RELU};
    case GGML_UNARY_OP_GELU:
      return Gating{SLUICE_GELU};
    case GGML_UNARY_OP_SILU:
      return Gating{SLUICE_SILU};
    case GGML_UNARY_OP_GELU_ERF:
      return Gating{SLUICE_GELU_ERF};
    case GGML_UNARY_OP_GELU_QUICK:
      return Gating{SLUICE_QUICK_GELU};
    default:
      return std::nullopt;
  }
}

bool IsUpFirst(const ggml_tensor& glu) { return ggml_get_op_params_i32(&glu, kSwapped) != 0; }

// ggml requires a GLU's operands to have evenly spaced rows.
void RunGlu(Context& context, const ggml_tensor& glu) {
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
