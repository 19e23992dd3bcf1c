#include "integrations/ggml/claims.h"

#include <string>

#include "integrations/ggml/buffers.h"
#include "integrations/ggml/hints.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/report.h"

namespace sluice::ggml {
namespace {

bool IsMatmul(const ggml_tensor& op) {
  return op.op == GGML_OP_MUL_MAT || op.op == GGML_OP_MUL_MAT_ID;
}

// Each WhyDecline function returns its reason, or an empty string to accept.

std::string WhyDeclineInput(const ggml_tensor& input) {
  if (input.type != GGML_TYPE_F32) return std::string("its input is ") + ggml_type_name(input.type);
  const bool rows_overlap = input.ne[1] != 1 && input.nb[1] < input.ne[0] * sizeof(float);
  if (input.nb[0] != sizeof(float) || rows_overlap) return "its input's rows are not contiguous";
  return "";
}

std::string WhyDeclineMatmul(const ggml_tensor& op) {
  const ggml_tensor& weight = *op.src[0];
  if (weight.op != GGML_OP_NONE || weight.view_src != nullptr || weight.buffer == nullptr ||
      ggml_backend_buffer_get_usage(weight.buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
    return "it is not by a whole weight";
  }
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!IsSluiceBuffer(weight.buffer)) return "its weight is in another backend's buffer";
  if (!ggml_is_contiguous(&weight)) return "its weight is not contiguous";
  if (const char* reason = WhyDeclineHints(op)) return reason;
  return WhyDeclineInput(*op.src[1]);
}

// A GLU is worth taking only after one of Sluice's matmuls, where it saves a switch of backends.
std::string WhyDeclineGlu(const ggml_tensor& op) {
  if (!ActivationOf(op)) return "Sluice has no such gate";
  if (!IsMatmul(*op.src[0]) || !WhyDeclineMatmul(*op.src[0]).empty()) {
    return "it does not follow one of Sluice's products";
  }
  return op.src[1] != nullptr ? WhyDeclineInput(*op.src[1]) : "";
}

}  // namespace

bool Claims(const ggml_tensor& op) {
  if (!IsMatmul(op) && op.op != GGML_OP_GLU) return IsView(op);
  const std::string reason = IsMatmul(op) ? WhyDeclineMatmul(op) : WhyDeclineGlu(op);
  if (!reason.empty()) Report::Get().Decline(op, reason);
  return reason.empty();
}

bool IsView(const ggml_tensor& op) {
  return op.op == GGML_OP_NONE || op.op == GGML_OP_VIEW || op.op == GGML_OP_RESHAPE ||
         op.op == GGML_OP_PERMUTE || op.op == GGML_OP_TRANSPOSE;
}

std::optional<sluice_activation> ActivationOf(const ggml_tensor& glu) {
  switch (ggml_get_glu_op(&glu)) {
    case GGML_GLU_OP_REGLU:
      return SLUICE_RELU;
    case GGML_GLU_OP_GEGLU:
      return SLUICE_GELU;
    case GGML_GLU_OP_SWIGLU:
      return SLUICE_SILU;
    case GGML_GLU_OP_GEGLU_ERF:
      return SLUICE_GELU_ERF;
    case GGML_GLU_OP_GEGLU_QUICK:
      return SLUICE_QUICK_GELU;
    default:
      return std::nullopt;
  }
}

}  // namespace sluice::ggml
