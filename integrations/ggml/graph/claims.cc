#include "integrations/ggml/graph/claims.h"

#include "integrations/ggml/graph/hints.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/attention.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/trial/forms.h"

namespace sluice::ggml {
namespace {

constexpr const char* kFailedTrial = "it failed its trial";

// For an operand of a product or a GLU.
std::string WhyDeclineInput(const Tensor& input) {
  if (input.type != SLUICE_F32) return std::string("its input is ") + ggml_type_name(input.type);
  const auto overlap = [&](int dim) {
    return input.ne[dim] != 1 && input.nb[dim] < input.ne[0] * sizeof(float);
  };
  const bool contiguous = input.nb[0] == sizeof(float) && !overlap(1) && !overlap(2);
  return contiguous ? "" : "its input's rows are not contiguous";
}

std::string WhyDeclineProduct(const Tensor& op) {
  const std::string reason = WhyDeclineWeight(op);
  return reason.empty() ? WhyDeclineInput(*op.src[1]) : reason;
}

// A GLU is worth taking only after one of Sluice's products, where it saves a switch to ggml.
std::string WhyDeclineGlu(const Tensor& op) {
  if (!GatingOfGlu(op)) return "Sluice has no such gate";
  if (!IsProduct(*op.src[0]) || !WhyDeclineProduct(*op.src[0]).empty()) {
    return "it does not follow one of Sluice's products";
  }
  const std::string reason = op.src[1] != nullptr ? WhyDeclineInput(*op.src[1]) : "";
  return reason.empty() && !AgreesOnGlu(op) ? kFailedTrial : reason;
}

std::string WhyDeclineAttentionOrItsForm(const Tensor& op) {
  const std::string reason = WhyDeclineAttention(op);
  return reason.empty() && !AgreesOnAttention(op) ? kFailedTrial : reason;
}

// Whether a user could act on the reason that Sluice declined this. A product of two activations
// was never Sluice's to take.
bool IsWorthReporting(const Tensor& op) {
  if (OpOf(op) == Op::kGlu) return !GatingOfGlu(op);
  return !IsProduct(op) || (IsWholeWeight(StorageOf(*op.src[0])) && !HasHint(op));
}

}  // namespace

std::string WhyDeclineFormat(const Tensor& product) {
  const Tensor& weight = *product.src[0];
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!ggml_is_contiguous(&weight)) return "its weight is not contiguous";
  if (const char* reason = WhyDeclineHints(product)) return reason;
  return AgreesOnProduct(product) ? "" : kFailedTrial;
}

std::string WhyDeclineWeight(const Tensor& product) {
  const Tensor& weight = *product.src[0];
  if (IsProductByCache(product)) return "it is by the KV cache; turn flash attention on";
  if (!IsWholeWeight(weight)) return "it is not by a whole weight";
  std::string reason = WhyDeclineFormat(product);
  // ggml calls a buffer "host" only if its tensors have the file's layout.
  if (!reason.empty() || ggml_backend_buffer_is_host(weight.buffer)) return reason;
  return std::string("its weight is in the layout of ") + ggml_backend_buffer_name(weight.buffer);
}

bool Takes(const Tensor& op) {
  if (!IsProduct(op) && OpOf(op) != Op::kGlu && OpOf(op) != Op::kAttention) return false;
  const std::string reason = IsProduct(op)          ? WhyDeclineProduct(op)
                             : OpOf(op) == Op::kGlu ? WhyDeclineGlu(op)
                                                    : WhyDeclineAttentionOrItsForm(op);
  if (!reason.empty() && IsWorthReporting(op)) Report::Get().Decline(op, reason);
  return reason.empty();
}

}  // namespace sluice::ggml
