// Keeps each graph's program for as long as the graph stays the same.
//
// llama.cpp builds each graph in the memory of the last, and a scheduler cuts it into the same
// splits. So a program is filed under the place of its graph, and the next one there replaces it.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_PROGRAM_CACHE_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_PROGRAM_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "integrations/ggml/run/program.h"

namespace sluice::ggml {

// All of a graph that a program depends on: each node and source, with its parameters, strides and
// address, and each count of uses.
class Signature {
 public:
  explicit Signature(const Graph& graph);

  // An equal uid would prove nothing: a program may change a node, and compute the split again.
  bool Matches(const Graph& graph) const;

 private:
  struct Entry {
    const Tensor* address;
    Tensor copy;
    int64_t more;  // a node's count of uses, or what kind of buffer a source is in
  };

  bool observed_;
  std::vector<Entry> nodes_;
  std::vector<Entry> sources_;  // that are no nodes of this graph
};

class ProgramCache {
 public:
  // `settings` is any number on which the program depends too.
  template <class Make>
  const Program& Get(const Graph& graph, int settings, const Make& make) {
    const Place place{graph.nodes[0], graph.n_nodes};
    const auto found = programs_.find(place);
    if (found != programs_.end()) {
      Entry& entry = found->second;
      if (entry.settings == settings && entry.signature.Matches(graph)) return entry.program;
      nodes_ -= graph.n_nodes;
      programs_.erase(found);
    }
    if (programs_.size() == kMostPrograms || nodes_ > kMostNodes) {
      programs_.clear();
      nodes_ = 0;
    }
    const Program& made =
        programs_.emplace(place, Entry{settings, Signature(graph), make()}).first->second.program;
    nodes_ += graph.n_nodes;
    return made;
  }

 private:
  // With --cpu-moe there is a split for each layer. A node takes about 1 KiB.
  static constexpr size_t kMostPrograms = 1024;
  static constexpr size_t kMostNodes = 1 << 15;

  using Place = std::tuple<const Tensor*, int>;
  struct Entry {
    int settings;
    Signature signature;
    Program program;
  };

  std::map<Place, Entry> programs_;
  size_t nodes_ = 0;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_PROGRAM_CACHE_H_
