#include "integrations/ggml/steps/states.h"

#include <algorithm>
#include <numeric>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/graphs.h"

namespace sluice::ggml {
namespace {

constexpr int kFurthestReader = 160;

bool IsUnread(const Site& site) {
  const auto readers = ReadersOf(site);
  return site.node().view_src == nullptr && readers && readers->empty();
}

}  // namespace

std::optional<std::vector<int>> ReadersOf(const Site& site) {
  const Tensor& root = site.node();
  if (root.view_src != nullptr || (root.flags & node_flags.output) != 0) return std::nullopt;
  std::vector<int> readers;
  int64_t unseen = UseCount(site.graph, root);
  if (unseen <= 0) return std::nullopt;  // it is a graph's result, or there are no counts
  const int end = std::min(site.limit, site.index + kFurthestReader);
  for (int i = site.index + 1; i < end && unseen > 0; ++i) {
    const Tensor& node = *site.graph.nodes[i];
    const auto uses = std::count_if(std::begin(node.src), std::end(node.src), [&](const Tensor* t) {
      return t != nullptr && &StorageOf(*t) == &root;
    });
    unseen -= uses;
    if (node.view_src == &root) {
      const int64_t further = UseCount(site.graph, node);
      if ((node.flags & node_flags.output) != 0 || further <= 0) return std::nullopt;
      unseen += further;
    }
    if (uses != 0 && !IsView(node) && NeedsCompute(node)) readers.push_back(i);
  }
  return unseen == 0 ? std::optional(readers) : std::nullopt;
}

bool IsUntouched(const Site& site, int end, const Tensor& cache) {
  const auto is_cache = [&](const Tensor* t) {
    return t != nullptr && &StorageOf(*t) == &StorageOf(cache);
  };
  for (int i = site.index + 1; i < end; ++i) {
    const Tensor& node = *site.graph.nodes[i];
    if (IsView(node) || !NeedsCompute(node)) continue;
    // A delta rule may read the cache in place of an earlier gather.
    const auto is_gathered = [&](const Tensor* t) {
      return t != nullptr && OpOf(StorageOf(*t)) == Op::kGetRows && is_cache(StorageOf(*t).src[0]);
    };
    if (OpOf(node) == Op::kDeltaNet &&
        std::any_of(std::begin(node.src), std::end(node.src), is_gathered)) {
      return false;
    }
    const bool touches =
        is_cache(&node) || std::any_of(std::begin(node.src), std::end(node.src), is_cache);
    if (touches && !IsUnread({site.graph, i, site.limit})) return false;
  }
  return true;
}

States::States(Recorder& recorder, const sluice_matrix& table, const int32_t* sources,
               int64_t sequences, const Store& store)
    : table_(table), pool_(table) {
  const auto row_bytes = static_cast<int64_t>(store.row_bytes);
  const int64_t offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(store.data) -
                                              reinterpret_cast<uintptr_t>(table.data));
  states_.pool = &pool_;
  states_.sources = sources;
  states_.sequences = static_cast<int32_t>(sequences);
  states_.snapshots = static_cast<int32_t>(store.snapshots);
  if (store.snapshots > 1) {
    states_.snapshot_rows = static_cast<int32_t>(store.snapshot_bytes / store.row_bytes);
  }
  const int64_t rows = (store.snapshots - 1) * states_.snapshot_rows + sequences;
  if (table.row_bytes == row_bytes && offset >= 0 && offset % row_bytes == 0 &&
      offset / row_bytes + rows <= table.rows) {
    std::vector<int32_t> destinations(sequences);
    std::iota(destinations.begin(), destinations.end(), offset / row_bytes);
    states_.destinations = recorder.Keep(std::move(destinations));
  } else {
    pool_ = View(static_cast<float*>(store.data), rows, table.cols, row_bytes);
    states_.initial = &table_;
  }
}

}  // namespace sluice::ggml
