#include "integrations/ggml/attach/repacking.h"

#include <string>

#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/cpu.h"
#include "integrations/ggml/report.h"

namespace sluice::ggml {
namespace {

// The matrix instructions with which ggml would multiply by this weight in its buffer. Empty if it
// would use only what Sluice has too.
std::string MatrixInstructions(const Tensor& weight) {
  const std::string buffer = ggml_backend_buffer_name(weight.buffer);
  const sluice_dtype type = weight.type;
  if (buffer == "CPU_REPACK") {  // which also serves AVX2 and Arm's plain dot product
    const bool has_kernel = type == SLUICE_Q4_0 || type == SLUICE_Q8_0 || type == SLUICE_Q4_K ||
                            type == SLUICE_Q5_K || type == SLUICE_Q6_K;
    return has_kernel && stock_cpu.HasFeature("MATMUL_INT8") ? "i8mm" : "";
  }
  if (buffer == "CPU_KLEIDIAI") {
    return stock_cpu.HasFeature("SME") ? "SME" : stock_cpu.HasFeature("MATMUL_INT8") ? "i8mm" : "";
  }
  // AMX's buffer multiplies f16 with AVX-512. An unknown buffer is for some other matrix unit.
  return buffer == "AMX" && type == SLUICE_F16 ? "" : buffer;
}

}  // namespace

bool IsProbeOfRepacking(const Tensor& op) {
  if (!IsProduct(op)) return false;
  const Tensor& weight = *op.src[0];
  if (weight.data != nullptr || weight.buffer == nullptr || OpOf(*op.src[1]) != Op::kNone) {
    return false;
  }
  // Another device may ask the CPU about a buffer of its own.
  const Device* owner = ggml_backend_buft_get_device(ggml_backend_buffer_get_type(weight.buffer));
  return !ggml_backend_buffer_is_host(weight.buffer) &&
         (owner == nullptr || owner == stock_cpu.device);
}

bool RefusesRepacking(const Tensor& probe) {
  if (!WhyDeclineFormat(probe).empty()) return false;
  const std::string instructions = MatrixInstructions(*probe.src[0]);
  if (instructions.empty()) return true;
  Report::Get().WarnOnce(
      "ggml has " + instructions +
      " kernels for this CPU, which Sluice lacks, so the weights in their formats "
      "stay with ggml; --no-repack gives them to Sluice");
  return false;
}

}  // namespace sluice::ggml
