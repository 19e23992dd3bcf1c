#include "integrations/ggml/run/program_cache.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/graphs.h"

namespace sluice::ggml {
namespace {

int64_t KindOfBuffer(const Tensor& t) {
  if (t.buffer == nullptr) return -1;
  return 2 * ggml_backend_buffer_get_usage(t.buffer) +
         (ggml_backend_buffer_is_host(t.buffer) ? 1 : 0);
}

bool Same(const Tensor& a, const Tensor& b) {
  return a.type == b.type && a.buffer == b.buffer && a.op == b.op && a.flags == b.flags &&
         a.view_src == b.view_src && a.view_offs == b.view_offs && a.data == b.data &&
         std::memcmp(a.ne, b.ne, sizeof(a.ne)) == 0 && std::memcmp(a.nb, b.nb, sizeof(a.nb)) == 0 &&
         std::memcmp(a.op_params, b.op_params, sizeof(a.op_params)) == 0 &&
         std::equal(std::begin(a.src), std::end(a.src), b.src);
}

}  // namespace

Signature::Signature(const Graph& graph) : observed_(IsObserved(graph)) {
  std::unordered_set<const Tensor*> seen(graph.nodes, graph.nodes + graph.n_nodes);
  nodes_.reserve(graph.n_nodes);
  for (int i = 0; i < graph.n_nodes; ++i) {
    const Tensor& node = *graph.nodes[i];
    nodes_.push_back({&node, node, UseCount(graph, node)});
    for (const Tensor* source : node.src) {
      if (source == nullptr || !seen.insert(source).second) continue;
      sources_.push_back({source, *source, KindOfBuffer(*source)});
    }
  }
}

bool Signature::Matches(const Graph& graph) const {
  const auto same_node = [&](const Entry& entry, const Tensor* node) {
    return node == entry.address && Same(*node, entry.copy) && UseCount(graph, *node) == entry.more;
  };
  // Once the nodes are the same, their sources are known to be alive.
  const auto same_source = [](const Entry& entry) {
    return Same(*entry.address, entry.copy) && KindOfBuffer(*entry.address) == entry.more;
  };
  return observed_ == IsObserved(graph) &&
         std::equal(nodes_.begin(), nodes_.end(), graph.nodes, same_node) &&
         std::all_of(sources_.begin(), sources_.end(), same_source);
}

}  // namespace sluice::ggml
