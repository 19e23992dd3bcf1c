// Checks the layout of Tensor and the numbers of ggml.h, and learns the flags of a node.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_TENSORS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_TENSORS_H_

#include <cstdint>

namespace sluice::ggml {

struct NodeFlags {
  int32_t output;
  int32_t compute;  // 0 in a ggml that computes every node
};
inline NodeFlags node_flags{};

// Has ggml build tensors, and reads them back. Throws at the first difference. Sets node_flags.
void CheckTensors();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_TENSORS_H_
