#include "integrations/ggml/claims.h"

#include "integrations/ggml/attention.h"
#include "integrations/ggml/gates.h"
#include "integrations/ggml/hints.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/report.h"

namespace sluice::ggml {
namespace {

// For an operand of a product or a GLU.
std::string WhyDeclineInput(const ggml_tensor& input) {
  if (input.type != GGML_TYPE_F32) return std::string("its input is ") + ggml_type_name(input.type);
  const auto overlap = [&](int dim) {
    return input.ne[dim] != 1 && input.nb[dim] < input.ne[0] * sizeof(float);
  };
  const bool contiguous = input.nb[0] == sizeof(float) && !overlap(1) && !overlap(2);
  return contiguous ? "" : "its input's rows are not contiguous";
}

std::string WhyDeclineProduct(const ggml_tensor& op) {
  const std::string reason = WhyDeclineWeight(op);
  return reason.empty() ? WhyDeclineInput(*op.src[1]) : reason;
}

// A GLU is worth taking only after one of Sluice's products, where it saves a switch to ggml.
std::string WhyDeclineGlu(const ggml_tensor& op) {
  if (!GatingOfGlu(op)) return "Sluice has no such gate";
  if (!IsProduct(*op.src[0]) || !WhyDeclineProduct(*op.src[0]).empty()) {
    return "it does not follow one of Sluice's products";
  }
  return op.src[1] != nullptr ? WhyDeclineInput(*op.src[1]) : "";
}

// Whether a user could act on the reason that Sluice declined this. A product of two activations
// was never Sluice's to take.
bool IsWorthReporting(const ggml_tensor& op) {
  if (op.op == GGML_OP_GLU) return !GatingOfGlu(op);
  return !IsProduct(op) || IsWholeWeight(StorageOf(*op.src[0]));
}

}  // namespace

std::string WhyDeclineFormat(const ggml_tensor& product) {
  const ggml_tensor& weight = *product.src[0];
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!ggml_is_contiguous(&weight)) return "its weight is not contiguous";
  const char* reason = WhyDeclineHints(product);
  return reason != nullptr ? reason : "";
}

std::string WhyDeclineWeight(const ggml_tensor& product) {
  const ggml_tensor& weight = *product.src[0];
  if (!IsWholeWeight(weight)) return "it is not by a whole weight";
  std::string reason = WhyDeclineFormat(product);
  // ggml calls a buffer "host" only if its tensors have the file's layout.
  if (!reason.empty() || ggml_backend_buffer_is_host(weight.buffer)) return reason;
  return std::string("its weight is in the layout of ") + ggml_backend_buffer_name(weight.buffer);
}

bool Takes(const ggml_tensor& op) {
  if (!IsProduct(op) && op.op != GGML_OP_GLU && op.op != GGML_OP_FLASH_ATTN_EXT) return false;
  const std::string reason = IsProduct(op)          ? WhyDeclineProduct(op)
                             : op.op == GGML_OP_GLU ? WhyDeclineGlu(op)
                                                    : WhyDeclineAttention(op);
  if (!reason.empty() && IsWorthReporting(op)) Report::Get().Decline(op, reason);
  return reason.empty();
}

}  // namespace sluice::ggml
