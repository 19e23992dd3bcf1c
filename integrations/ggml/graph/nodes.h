// What kind of node a tensor is, and whether there is work in it.
#ifndef SLUICE_INTEGRATIONS_GGML_GRAPH_NODES_H_
#define SLUICE_INTEGRATIONS_GGML_GRAPH_NODES_H_

#include "integrations/ggml/host/ops.h"
#include "integrations/ggml/host/scheduler.h"
#include "integrations/ggml/host/tensors.h"

namespace sluice::ggml {

inline int64_t CountOf(const Tensor& t) { return t.ne[0] * RowCount(t); }

// Whether the operation only reinterprets memory, and computes nothing.
inline bool IsView(const Tensor& op) {
  return OpOf(op) == Op::kNone || OpOf(op) == Op::kView || OpOf(op) == Op::kReshape ||
         OpOf(op) == Op::kPermute || OpOf(op) == Op::kTranspose;
}

inline bool IsProduct(const Tensor& op) {
  return OpOf(op) == Op::kMulMat || OpOf(op) == Op::kMulMatId;
}

// Whether `other` is the same kind of product as `product`, with the same input and experts.
inline bool SharesInput(const Tensor& product, const Tensor& other) {
  return other.op == product.op && other.src[1] == product.src[1] && other.src[2] == product.src[2];
}

// A weight or a cache: a tensor that the program has allocated, and that is no view.
inline bool IsWholeWeight(const Tensor& t) {
  return OpOf(t) == Op::kNone && t.view_src == nullptr && t.buffer != nullptr &&
         ggml_backend_buffer_get_usage(t.buffer) != scheduler_facts.compute_usage;
}

// The tensor that owns the memory of this one.
inline const Tensor& StorageOf(const Tensor& t) { return t.view_src != nullptr ? *t.view_src : t; }

inline bool Overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& t) { return reinterpret_cast<uintptr_t>(t.data); };
  return start(a) < start(b) + ggml_nbytes(&b) && start(b) < start(a) + ggml_nbytes(&a);
}

// One of the two products of attention that is not flash attention. Unlike weights, a cache is in a
// buffer with no stated usage.
inline bool IsProductByCache(const Tensor& op) {
  if (OpOf(op) != Op::kMulMat) return false;
  const Tensor* cache = op.src[0]->view_src;
  return cache != nullptr && cache->buffer != nullptr &&
         ggml_backend_buffer_get_usage(cache->buffer) == scheduler_facts.no_usage;
}

// Whether an eval callback may read the last node, and its inputs. With a callback set, ggml's
// scheduler passes views of its graph that each end at a node that the callback asked for. Such a
// view has a size and a uid of 0; the scheduler's own splits have a uid, and a whole graph a size.
inline bool IsObserved(const Graph& graph) { return graph.size == 0 && UidOf(graph) == 0; }

// A graph may hold branches that this run does not take.
inline bool NeedsCompute(const Tensor& op) {
  return (op.flags & node_flags.compute) == node_flags.compute && CountOf(op) != 0;
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_GRAPH_NODES_H_
