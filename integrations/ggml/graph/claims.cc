#include "integrations/ggml/graph/claims.h"

#include <algorithm>

#include "integrations/ggml/graph/hints.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/attention.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/steps/steps.h"
#include "integrations/ggml/trial/forms.h"

namespace sluice::ggml {
namespace {

constexpr const char* kFailedTrial = "it failed its trial";
constexpr const char* kUnknownParts = "it has an operand or parameter that Sluice does not know";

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

// ggml's repacked weights have a layout of their own. A stride of 0 repeats a row, but to the
// library it means dense rows.
bool IsPlain(const Tensor* t) {
  if (t == nullptr) return true;
  for (int dim = 0; dim < kDimensions; ++dim) {
    if (t->ne[dim] > 1 && t->nb[dim] == 0) return false;
  }
  return t->buffer == nullptr || ggml_backend_buffer_is_host(t->buffer);
}

std::string WhyDeclineStep(const Tensor& op, const StepKind& kind) {
  if (OpOf(op) == Op::kGlu && !GatingOfGlu(op)) return "Sluice has no such gate";
  if (!HasOnly(op, kind.sources, kind.parameters)) return kUnknownParts;
  if (!std::all_of(std::begin(op.src), std::end(op.src), IsPlain) || !kind.accepts(op)) {
    return "Sluice lacks this form";
  }
  return AgreesOnStep(op, kind) ? "" : kFailedTrial;
}

std::string WhyDeclineAttentionOrItsForm(const Tensor& op) {
  if (!HasOnly(op, kOperandCount, kParameterCount)) return kUnknownParts;
  const std::string reason = WhyDeclineAttention(op);
  return reason.empty() && !AgreesOnAttention(op) ? kFailedTrial : reason;
}

// Whether a user could act on the reason that Sluice declined this. A product of two activations
// was never Sluice's to take.
bool IsWorthReporting(const Tensor& op) {
  if (OpOf(op) == Op::kGlu) return !GatingOfGlu(op);
  return IsProduct(op) ? IsWholeWeight(StorageOf(*op.src[0])) : OpOf(op) == Op::kAttention;
}

}  // namespace

std::string WhyDeclineFormat(const Tensor& product) {
  const Tensor& weight = *product.src[0];
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!ggml_is_contiguous(&weight)) return "its weight is not contiguous";
  if (!HasOnly(product, OpOf(product) == Op::kMulMat ? 2 : 3, std::size(product.op_params))) {
    return kUnknownParts;
  }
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

bool IsLarge(const Tensor& op) {
  return KindOfStep(op) == nullptr || KindOfRecurrence(op) != nullptr;
}

bool Takes(const Tensor& op) {
  const StepKind* step = KindOfStep(op);
  if (step == nullptr && !IsProduct(op) && OpOf(op) != Op::kAttention) return false;
  const std::string reason = step != nullptr ? WhyDeclineStep(op, *step)
                             : IsProduct(op) ? WhyDeclineProduct(op)
                                             : WhyDeclineAttentionOrItsForm(op);
  if (!reason.empty() && IsWorthReporting(op)) Report::Get().Decline(op, reason);
  return reason.empty();
}

}  // namespace sluice::ggml
