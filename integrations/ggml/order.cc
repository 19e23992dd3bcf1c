#include "integrations/ggml/order.h"

#include <algorithm>

#include "integrations/ggml/claims.h"
#include "integrations/ggml/ffn_pattern.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

// A product that runs early holds its result for longer. This many nodes reach from Q to K and V,
// but not from one layer's cross-attention to the next's, which has the same input.
constexpr int kFurthestMove = 24;

bool CanJoinGroup(const ggml_tensor& op) { return IsProduct(op) && WhyDeclineWeight(op).empty(); }

// Whether `node` works in place on memory that the product reads.
bool Overwrites(const ggml_tensor& node, const ggml_tensor& product) {
  if (IsView(node) || node.view_src == nullptr) return false;
  return std::any_of(product.src, product.src + GGML_MAX_SRC, [&](const ggml_tensor* source) {
    return source != nullptr && &StorageOf(*source) == node.view_src;
  });
}

// Moves the products that share the input of node `first` up behind it. Returns the group's end.
int GatherGroup(ggml_cgraph& graph, int first) {
  ggml_tensor** nodes = graph.nodes;
  int end = first + 1;
  for (int i = end; i < graph.n_nodes && i <= first + kFurthestMove; ++i) {
    const ggml_tensor& node = *nodes[i];
    if (!SharesInput(*nodes[first], node) || !CanJoinGroup(node)) continue;
    if (const auto ffn = MatchFfn(graph, i, graph.n_nodes)) {
      i = ffn->end - 1;  // fusing it gains more
    } else if (std::none_of(nodes + end, nodes + i,
                            [&](const ggml_tensor* passed) { return Overwrites(*passed, node); })) {
      std::rotate(nodes + end++, nodes + i, nodes + i + 1);
    }
  }
  return end;
}

}  // namespace

void GroupProducts(ggml_cgraph& graph) {
  for (int i = 0; i < graph.n_nodes;) {
    if (!CanJoinGroup(*graph.nodes[i])) {
      ++i;
    } else if (const auto ffn = MatchFfn(graph, i, graph.n_nodes)) {
      i = ffn->end;
    } else {
      i = GatherGroup(graph, i);
    }
  }
}

}  // namespace sluice::ggml
