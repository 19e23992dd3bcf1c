#include "integrations/ggml/run/program.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/run/nodes.h"

namespace sluice::ggml {
namespace {

enum class Work : uint8_t { kNone, kGgmls, kSmall, kLarge };

class Compiler {
 public:
  Compiler(Context& context, Transients& transients, const Graph& graph, bool short_stretches)
      : context_(context), transients_(transients), graph_(graph), short_(short_stretches) {
    for (int i = 0; i < graph.n_nodes; ++i) {
      const Tensor& node = *graph.nodes[i];
      work_.push_back(IsView(node) || !NeedsCompute(node) ? Work::kNone
                      : !Takes(node)                      ? Work::kGgmls
                      : IsLarge(node)                     ? Work::kLarge
                                                          : Work::kSmall);
    }
  }

  Program Run() {
    LeaveSmallStretchesToGgml();
    for (int first = 0; first < graph_.n_nodes;) {
      if (work_[first] == Work::kNone) {
        ++first;
      } else if (work_[first] == Work::kGgmls) {
        HandBack(first++);
      } else {
        first = Record(first);
      }
    }
    return std::move(program_);
  }

 private:
  int NextOfGgmls(int first) const {
    return static_cast<int>(std::find(work_.begin() + first, work_.end(), Work::kGgmls) -
                            work_.begin());
  }

  // Between two of ggml's nodes, small steps would not repay two more regions.
  void LeaveSmallStretchesToGgml() {
    if (NextOfGgmls(0) == graph_.n_nodes) return;
    for (int first = 0; first < graph_.n_nodes;) {
      const int end = NextOfGgmls(first);
      const auto from = work_.begin() + first, to = work_.begin() + end;
      if (std::find(from, to, Work::kLarge) == to)
        std::replace(from, to, Work::kSmall, Work::kGgmls);
      first = end + 1;
    }
  }

  void HandBack(int index) {
    if (program_.empty() || program_.back().recording) program_.emplace_back().first = index;
    program_.back().end = index + 1;
  }

  // Returns the first node that is left. The library has the last word on each: if it refuses one,
  // that becomes ggml's, and the stretch is recorded again.
  int Record(int first) {
    const int limit = NextOfGgmls(first);
    Stretch stretch{first, first, std::nullopt, std::make_unique<Belongings>(), {}};
    Recorder recorder(context_, transients_, *stretch.belongings);
    try {
      stretch.recording = context_.Record([&] {
        for (bool is_due = false, ended = false; stretch.end < limit && !ended;) {
          const int i = stretch.end;
          stretch.end = work_[i] == Work::kNone ? i + 1 : RecordFrom(recorder, graph_, i, limit);
          is_due |= short_ && work_[i] == Work::kLarge;
          ended = is_due && recorder.instead.empty();
        }
      });
    } catch (const Error& error) {
      if (error.status() == SLUICE_OUT_OF_MEMORY || stretch.end == limit) throw;
      Report::Get().Decline(*graph_.nodes[stretch.end], error.what());
      work_[stretch.end] = Work::kGgmls;
      return first;
    }
    stretch.counts = recorder.counts;
    return program_.emplace_back(std::move(stretch)).end;
  }

  Context& context_;
  Transients& transients_;
  const Graph& graph_;
  const bool short_;
  std::vector<Work> work_;
  Program program_;
};

}  // namespace

Program Compile(Context& context, Transients& transients, const Graph& graph,
                bool short_stretches) {
  return Compiler(context, transients, graph, short_stretches).Run();
}

void Replay(Context& context, const Stretch& stretch) {
  context.Replay(*stretch.recording);
  if (stretch.belongings->bad_index.exchange(false)) {
    throw std::out_of_range("a node names a row that its operand does not have");
  }
}

}  // namespace sluice::ggml
