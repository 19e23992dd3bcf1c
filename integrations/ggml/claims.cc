#include "integrations/ggml/claims.h"

#include <string>

#include "integrations/ggml/report.h"
#include "integrations/ggml/weights.h"

namespace sluice::ggml {
namespace {

bool IsProduct(const ggml_tensor& op) {
  return op.op == GGML_OP_MUL_MAT || op.op == GGML_OP_MUL_MAT_ID;
}

// Each of the next three gives its reason to decline, or nothing.

std::string Rows(const ggml_tensor& values) {
  if (values.type != GGML_TYPE_F32)
    return std::string("its input is ") + ggml_type_name(values.type);
  const bool apart = values.ne[1] == 1 || values.nb[1] >= values.ne[0] * sizeof(float);
  return values.nb[0] == sizeof(float) && apart ? "" : "its input's rows are not contiguous";
}

std::string Product(const ggml_tensor& op) {
  const ggml_tensor& weight = *op.src[0];
  if (weight.op != GGML_OP_NONE || weight.view_src != nullptr || weight.buffer == nullptr ||
      ggml_backend_buffer_get_usage(weight.buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
    return "it is not by a whole weight";
  }
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!IsOurs(weight.buffer)) return "its weight is in another backend's buffer";
  if (!ggml_is_contiguous(&weight)) return "its weight is not contiguous";
  return Rows(*op.src[1]);
}

// A gate is worth taking only between products, where ggml would otherwise get control back.
std::string Gate(const ggml_tensor& op) {
  if (!ActivationOf(op)) return "Sluice has no such gate";
  if (!IsProduct(*op.src[0]) || !Product(*op.src[0]).empty()) {
    return "it does not follow one of Sluice's products";
  }
  return op.src[1] != nullptr ? Rows(*op.src[1]) : "";
}

}  // namespace

bool Claims(const ggml_tensor& op) {
  if (!IsProduct(op) && op.op != GGML_OP_GLU) return IsView(op);
  const std::string reason = IsProduct(op) ? Product(op) : Gate(op);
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
