// Which nodes of a graph have work in them.
#ifndef SLUICE_INTEGRATIONS_GGML_NODES_H_
#define SLUICE_INTEGRATIONS_GGML_NODES_H_

#include <ggml.h>

namespace sluice::ggml {

// Whether the operation only reinterprets memory, and computes nothing.
inline bool IsView(const ggml_tensor& op) {
  return op.op == GGML_OP_NONE || op.op == GGML_OP_VIEW || op.op == GGML_OP_RESHAPE ||
         op.op == GGML_OP_PERMUTE || op.op == GGML_OP_TRANSPOSE;
}

// A graph may hold branches that this run does not take.
inline bool NeedsCompute(const ggml_tensor& op) {
  return (op.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(&op);
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_NODES_H_
