#include "integrations/ggml/host/graphs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "integrations/ggml/host/binding.h"
#include "sluice/sluice.h"

namespace sluice::ggml {
namespace {

constexpr size_t kMostGraphBytes = 512;

size_t graph_bytes = 0;         // of the running ggml's struct
bool has_known_fields = false;  // up to `order`

// The hash set is open-addressed, and probed linearly.
int LookUpUses(const Graph& graph, const Tensor& node) {
  constexpr int kAlignmentBits = 4, kBitsInWord = 32;
  const size_t start = reinterpret_cast<uintptr_t>(&node) >> kAlignmentBits;
  for (size_t step = 0; step < graph.hash_size; ++step) {
    const size_t i = (start + step) % graph.hash_size;
    if ((graph.hash_used[i / kBitsInWord] >> i % kBitsInWord & 1) == 0) break;
    if (graph.hash_keys[i] == &node) return graph.use_counts[i];
  }
  return -1;
}

// Whether LookUpUses would stay within the memory that holds the graph.
bool HashSetIsInside(const Graph& graph, const Arena* arena) {
  const auto start = reinterpret_cast<uintptr_t>(ggml_get_mem_buffer(arena));
  const auto inside = [&](const auto* table) {
    const size_t offset = reinterpret_cast<uintptr_t>(table) - start;
    return offset < kSmallArenaBytes && offset % sizeof(int32_t) == 0 &&
           graph.hash_size <= (kSmallArenaBytes - offset) / sizeof(void*);
  };
  return graph_bytes > offsetof(Graph, order) && inside(graph.use_counts) &&
         inside(graph.hash_used) && inside(graph.hash_keys);
}

}  // namespace

bool CheckGraphs() {
  constexpr int kNodes = 24, kCapacity = 29;
  const Owned<Arena> arena = SmallArena();
  Tensor* x = ggml_new_tensor_4d(arena.get(), SLUICE_F32, 1, 1, 1, 1);
  Tensor* last = x;
  // So the nodes are read once and twice in turn, and the last one never.
  for (int i = 0; i < kNodes; ++i) last = ggml_add(arena.get(), last, i % 2 == 0 ? last : x);
  Graph* graph = ggml_new_graph_custom(arena.get(), kCapacity, false);
  ggml_build_forward_expand(graph, last);

  // The list of nodes follows the struct.
  Tensor** nodes = ggml_graph_nodes(graph);
  graph_bytes = reinterpret_cast<uintptr_t>(nodes) - reinterpret_cast<uintptr_t>(graph);
  Require(graph->size == kCapacity && graph->n_nodes == kNodes && graph->n_leafs == 1 &&
              graph->nodes == nodes && graph_bytes > offsetof(Graph, nodes) &&
              graph_bytes <= kMostGraphBytes,
          "layout of a graph");

  has_known_fields = HashSetIsInside(*graph, arena.get());
  for (int i = 0; i < kNodes && has_known_fields; ++i) {
    has_known_fields = LookUpUses(*graph, *nodes[i]) == (nodes[i] == last ? 0 : 1 + i % 2);
  }
  return has_known_fields;
}

bool HasRoomForUid() { return has_known_fields && graph_bytes >= sizeof(Graph); }

int UseCount(const Graph& graph, const Tensor& node) {
  return has_known_fields ? LookUpUses(graph, node) : -1;
}

Status ComputeView(ComputeFunction compute, Backend* backend, const Graph& graph, int first,
                   int end) {
  // The view shares the counts of uses, with which ggml fuses nodes, wherever they are. It is
  // another graph, so it has no uid.
  struct {
    Graph view;
    char unknown_fields[kMostGraphBytes];
  } copy{};
  std::memcpy(&copy, &graph, graph_bytes);
  if (HasRoomForUid()) copy.view.uid = 0;
  copy.view.size = copy.view.n_leafs = 0;
  copy.view.nodes += first;
  copy.view.n_nodes = end - first;
  return compute(backend, &copy.view);
}

}  // namespace sluice::ggml
