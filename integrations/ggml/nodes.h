// What kind of node a tensor is, and whether there is work in it.
#ifndef SLUICE_INTEGRATIONS_GGML_NODES_H_
#define SLUICE_INTEGRATIONS_GGML_NODES_H_

#include <ggml-backend.h>
#include <ggml.h>

#include "integrations/ggml/versions.h"

namespace sluice::ggml {

// Whether the operation only reinterprets memory, and computes nothing.
inline bool IsView(const ggml_tensor& op) {
  return op.op == GGML_OP_NONE || op.op == GGML_OP_VIEW || op.op == GGML_OP_RESHAPE ||
         op.op == GGML_OP_PERMUTE || op.op == GGML_OP_TRANSPOSE;
}

inline bool IsProduct(const ggml_tensor& op) {
  return op.op == GGML_OP_MUL_MAT || op.op == GGML_OP_MUL_MAT_ID;
}

// Whether `other` is the same kind of product as `product`, with the same input and experts.
inline bool SharesInput(const ggml_tensor& product, const ggml_tensor& other) {
  return other.op == product.op && other.src[1] == product.src[1] && other.src[2] == product.src[2];
}

// A tensor that the program has allocated and fills once, and that is no view.
inline bool IsWholeWeight(const ggml_tensor& t) {
  return t.op == GGML_OP_NONE && t.view_src == nullptr && t.buffer != nullptr &&
         ggml_backend_buffer_get_usage(t.buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

// The tensor that owns the memory of this one.
inline const ggml_tensor& StorageOf(const ggml_tensor& t) {
  return t.view_src != nullptr ? *t.view_src : t;
}

// A graph may hold branches that this run does not take.
inline bool NeedsCompute(const ggml_tensor& op) {
  return (op.flags & kComputeFlag) == kComputeFlag && !ggml_is_empty(&op);
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_NODES_H_
