#include "integrations/ggml/claims.h"

#include "integrations/ggml/attention.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/gates.h"
#include "integrations/ggml/hints.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"

namespace sluice::ggml {
namespace {

// test-backend-ops asks about its weights before it allocates them. llama.cpp's unallocated leaves
// are inputs.
bool IsUnallocatedWeight(const ggml_tensor& t) {
  return t.op == GGML_OP_NONE && t.view_src == nullptr && t.buffer == nullptr &&
         (t.flags & GGML_TENSOR_FLAG_INPUT) == 0;
}

// Whether the tensor is a weight in one of Sluice's buffers, or one that may yet be put there.
bool MayBeSluicesWeight(const ggml_tensor& t) {
  return IsUnallocatedWeight(t) || (IsWholeWeight(t) && IsSluiceBuffer(t.buffer));
}

std::string WhyDeclineFormat(const ggml_tensor& product) {
  const ggml_tensor& weight = *product.src[0];
  if (!HasFormat(weight.type)) return std::string("Sluice has no ") + ggml_type_name(weight.type);
  if (!ggml_is_contiguous(&weight)) return "its weight is not contiguous";
  const char* reason = WhyDeclineHints(product);
  return reason != nullptr ? reason : "";
}

// The device takes only the weights that it holds.
std::string WhyDeviceDeclinesWeight(const ggml_tensor& product) {
  const ggml_tensor& weight = *product.src[0];
  if (!IsWholeWeight(weight) && !IsUnallocatedWeight(weight)) return "it is not by a whole weight";
  std::string reason = WhyDeclineFormat(product);
  if (!reason.empty() || MayBeSluicesWeight(weight)) return reason;
  return "its weight is in another backend's buffer";
}

using WeightCheck = std::string (*)(const ggml_tensor& product);

std::string WhyDeclineProduct(const ggml_tensor& op, WeightCheck why_decline_weight) {
  const std::string reason = why_decline_weight(op);
  return reason.empty() ? WhyDeclineInput(*op.src[1]) : reason;
}

// A GLU is worth taking only after one of Sluice's products, where it saves a switch to ggml.
std::string WhyDeclineGlu(const ggml_tensor& op, WeightCheck why_decline_weight) {
  if (!GatingOfGlu(op)) return "Sluice has no such gate";
  if (!IsProduct(*op.src[0]) || !WhyDeclineProduct(*op.src[0], why_decline_weight).empty()) {
    return "it does not follow one of Sluice's products";
  }
  return op.src[1] != nullptr ? WhyDeclineInput(*op.src[1]) : "";
}

// Whether a user could act on the reason that Sluice declined this. A product of two activations
// was never Sluice's to take. Nor is it a loss if the stand-in runs what the device declines.
bool IsWorthReporting(const ggml_tensor& op) {
  if (op.op == GGML_OP_GLU) return !GatingOfGlu(op);
  return IsWholeWeight(StorageOf(*op.src[0])) &&
         (WhyNoStandIn() != nullptr || !WhyDeclineProduct(op, WhyDeclineWeight).empty());
}

bool TakesProductOrGlu(const ggml_tensor& op, WeightCheck why_decline_weight) {
  if (!IsProduct(op) && op.op != GGML_OP_GLU) return false;
  const std::string reason = IsProduct(op) ? WhyDeclineProduct(op, why_decline_weight)
                                           : WhyDeclineGlu(op, why_decline_weight);
  if (!reason.empty() && IsWorthReporting(op)) Report::Get().Decline(op, reason);
  return reason.empty();
}

// A model's attention must stay on the CPU device, where the stand-in runs it. Its queries are
// always computed. Where they are a leaf, as in test-backend-ops, this device can take it.
bool ClaimsAttention(const ggml_tensor& op) {
  const ggml_tensor& q = *op.src[0];
  if (!IsView(q) || !MayBeSluicesWeight(StorageOf(q))) {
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

std::string WhyDeclineWeight(const ggml_tensor& product) {
  const ggml_tensor& weight = *product.src[0];
  if (!IsWholeWeight(weight)) return "it is not by a whole weight";
  std::string reason = WhyDeclineFormat(product);
  // ggml calls a buffer "host" only if its tensors have the file's layout.
  if (!reason.empty() || ggml_backend_buffer_is_host(weight.buffer)) return reason;
  return std::string("its weight is in the layout of ") + ggml_backend_buffer_name(weight.buffer);
}

std::string WhyDeclineInput(const ggml_tensor& input) {
  if (input.type != GGML_TYPE_F32) return std::string("its input is ") + ggml_type_name(input.type);
  const bool rows_overlap = input.ne[1] != 1 && input.nb[1] < input.ne[0] * sizeof(float);
  if (input.nb[0] != sizeof(float) || rows_overlap) return "its input's rows are not contiguous";
  return "";
}

bool StandInTakes(const ggml_tensor& op) { return TakesProductOrGlu(op, WhyDeclineWeight); }

bool Claims(const ggml_tensor& op) {
  if (op.op == GGML_OP_FLASH_ATTN_EXT) return ClaimsAttention(op);
  return IsView(op) || TakesProductOrGlu(op, WhyDeviceDeclinesWeight);
}

bool ClaimsBesideStandIn(const ggml_tensor& op) {
  if (!IsProduct(op) && op.op != GGML_OP_GLU) return Claims(op);
  // test-backend-ops starts a CPU backend too, for its reference, but its weights are no model's.
  const ggml_tensor& product = op.op == GGML_OP_GLU ? *op.src[0] : op;
  if (!IsProduct(product)) return false;
  ggml_backend_buffer_t buffer = product.src[0]->buffer;
  const bool in_model = buffer != nullptr &&
                        ggml_backend_buffer_get_usage(buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  return !in_model && Claims(op);
}

}  // namespace sluice::ggml
