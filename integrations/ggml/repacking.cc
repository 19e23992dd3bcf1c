#include "integrations/ggml/repacking.h"

#include <string>
#include <string_view>

#include "integrations/ggml/claims.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/report.h"

namespace sluice::ggml {
namespace {

bool IsProbeOfRepacking(const ggml_tensor& op) {
  if (!IsProduct(op)) return false;
  const ggml_tensor& weight = *op.src[0];
  if (weight.data != nullptr || weight.buffer == nullptr || op.src[1]->op != GGML_OP_NONE) {
    return false;
  }
  // Another device may ask the CPU about a buffer of its own.
  ggml_backend_dev_t owner =
      ggml_backend_buft_get_device(ggml_backend_buffer_get_type(weight.buffer));
  return !ggml_backend_buffer_is_host(weight.buffer) &&
         (owner == nullptr || ggml_backend_dev_type(owner) == GGML_BACKEND_DEVICE_TYPE_CPU);
}

bool HasFeature(ggml_backend_dev_t cpu, std::string_view name) {
  ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(cpu);
  const auto list = reinterpret_cast<ggml_backend_get_features_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_get_features"));
  if (list == nullptr) return false;
  for (const ggml_backend_feature* feature = list(registry); feature->name != nullptr; ++feature) {
    if (feature->name == name) return true;
  }
  return false;
}

// The matrix instructions with which ggml would multiply by this weight in its buffer. Empty if it
// would use only what Sluice has too.
std::string MatrixInstructions(ggml_backend_dev_t cpu, const ggml_tensor& weight) {
  const std::string buffer = ggml_backend_buffer_name(weight.buffer);
  const ggml_type type = weight.type;
  if (buffer == "CPU_REPACK") {  // which also serves AVX2 and Arm's plain dot product
    const bool has_kernel = type == GGML_TYPE_Q4_0 || type == GGML_TYPE_Q8_0 ||
                            type == GGML_TYPE_Q4_K || type == GGML_TYPE_Q5_K ||
                            type == GGML_TYPE_Q6_K;
    return has_kernel && HasFeature(cpu, "MATMUL_INT8") ? "i8mm" : "";
  }
  if (buffer == "CPU_KLEIDIAI") {
    return HasFeature(cpu, "SME") ? "SME" : HasFeature(cpu, "MATMUL_INT8") ? "i8mm" : "";
  }
  // AMX's buffer multiplies f16 with AVX-512. An unknown buffer is for some other matrix unit.
  return buffer == "AMX" && type == GGML_TYPE_F16 ? "" : buffer;
}

}  // namespace

bool RefusesRepacking(ggml_backend_dev_t cpu, const ggml_tensor& op) {
  if (!IsProbeOfRepacking(op) || !WhyDeclineFormat(op).empty() || !IsSluiceRegistered())
    return false;
  const std::string instructions = MatrixInstructions(cpu, *op.src[0]);
  if (instructions.empty()) return true;
  Report::Get().WarnOnce(
      "ggml has " + instructions +
      " kernels for this CPU, which Sluice lacks, so the weights in their formats "
      "stay with ggml; --no-repack gives them to Sluice");
  return false;
}

}  // namespace sluice::ggml
