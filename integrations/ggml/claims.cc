#include "integrations/ggml/claims.h"

#include <string>

#include "integrations/ggml/attention.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/hints.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"

namespace sluice::ggml {
namespace {

bool IsMatmul(const ggml_tensor& op) {
  return op.op == GGML_OP_MUL_MAT || op.op == GGML_OP_MUL_MAT_ID;
}

// A tensor that the program fills once, and that is no view. test-backend-ops asks about its
// weights before it allocates them; llama.cpp's unallocated leaves are inputs.
bool IsWholeWeight(const ggml_tensor& t) {
  if (t.op != GGML_OP_NONE || t.view_src != nullptr) return false;
  if (t.buffer == nullptr) return (t.flags & GGML_TENSOR_FLAG_INPUT) == 0;
  return ggml_backend_buffer_get_usage(t.buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

// Whether the tensor is in one of Sluice's buffers, or may yet be put in one.
bool MayBeSluices(const ggml_tensor& t) { return t.buffer == nullptr || IsSluiceBuffer(t.buffer); }

// Each WhyDecline function returns its reason, or an empty string to accept.

std::string WhyDeclineInput(const ggml_tensor& input) {
  if (input.type != GGML_TYPE_F32) return std::string("its input is ") + ggml_type_name(input.type);
  const bool rows_overlap = input.ne[1] != 1 && input.nb[1] < input.ne[0] * sizeof(float);
  if (input.nb[0] != sizeof(float) || rows_overlap) return "its input's rows are not contiguous";
  return "";
}

std::string WhyDeclineMatmul(const ggml_tensor& op) {
  const ggml_tensor& weight = *op.src[0];
  if (!IsWholeWeight(weight)) return "it is not by a whole weight";
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!MayBeSluices(weight)) return "its weight is in another backend's buffer";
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

// A model's attention must stay on the CPU device, where the stand-in runs it. Its queries are
// always computed. Where they are a leaf, as in test-backend-ops, this device can take it.
bool ClaimsAttention(const ggml_tensor& op) {
  const ggml_tensor& q = *op.src[0];
  const ggml_tensor& stored = q.view_src != nullptr ? *q.view_src : q;
  if (!IsView(q) || !IsWholeWeight(stored) || !MayBeSluices(stored)) {
    if (const char* reason = WhyNoStandIn()) {
      Report::Get().WarnOnce(std::string("attention does not run on Sluice, because ") + reason);
    }
    return false;
  }
  const std::string reason = WhyDeclineAttention(op);
  if (!reason.empty()) Report::Get().Decline(op, reason);
  return reason.empty();
}

}  // namespace

bool Claims(const ggml_tensor& op) {
  if (op.op == GGML_OP_FLASH_ATTN_EXT) return ClaimsAttention(op);
  if (!IsMatmul(op) && op.op != GGML_OP_GLU) return IsView(op);
  const std::string reason = IsMatmul(op) ? WhyDeclineMatmul(op) : WhyDeclineGlu(op);
  if (!reason.empty()) Report::Get().Decline(op, reason);
  return reason.empty();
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
