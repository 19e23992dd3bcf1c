#include "integrations/ggml/graph/order.h"

#include <algorithm>

#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/ffn_pattern.h"
#include "integrations/ggml/graph/nodes.h"

namespace sluice::ggml {
namespace {

// A product that runs early holds its result for longer. This many nodes reach from Q to K and V,
// but not from one layer's cross-attention to the next's, which has the same input.
constexpr int kFurthestMove = 24;
// And this many from a recurrent layer's convolution to the products of its gates.
constexpr int kFurthestInMixer = 40;

bool CanJoinGroup(const Tensor& op) { return IsProduct(op) && WhyDeclineWeight(op).empty(); }

// Whether `node` works in place on memory that the product reads.
bool Overwrites(const Tensor& node, const Tensor& product) {
  if (IsView(node) || node.view_src == nullptr) return false;
  return std::any_of(std::begin(product.src), std::end(product.src), [&](const Tensor* source) {
    return source != nullptr && &StorageOf(*source) == node.view_src;
  });
}

// Moves the products that share the input of node `first` up behind it. Returns the group's end.
int GatherGroup(Graph& graph, int first) {
  Tensor** nodes = graph.nodes;
  int end = first + 1;
  for (int i = end, last = first + kFurthestMove; i < graph.n_nodes && i <= last; ++i) {
    const Tensor& node = *nodes[i];
    if (OpOf(node) == Op::kSsmConv) last = i + kFurthestInMixer;
    if (!SharesInput(*nodes[first], node) || !CanJoinGroup(node)) continue;
    if (const auto ffn = MatchFfn(graph, i, graph.n_nodes)) {
      i = ffn->end - 1;  // fusing it gains more
    } else if (std::none_of(nodes + end, nodes + i,
                            [&](const Tensor* passed) { return Overwrites(*passed, node); })) {
      std::rotate(nodes + end++, nodes + i, nodes + i + 1);
    }
  }
  return end;
}

}  // namespace

void GroupProducts(Graph& graph) {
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
