// A graph, compiled: recordings for the stretches of nodes that Sluice runs, and ggml's in between.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_PROGRAM_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_PROGRAM_H_

#include <memory>
#include <optional>
#include <vector>

#include "integrations/ggml/run/recorder.h"

namespace sluice::ggml {

struct Stretch {
  int first;
  int end;
  std::optional<Recording> recording;  // none if ggml runs it
  std::unique_ptr<Belongings> belongings;
  Counts counts;
};

using Program = std::vector<Stretch>;

// With `short_stretches`, one ends after each product or attention, so that an abort callback can
// be asked there.
Program Compile(Context& context, Transients& transients, const Graph& graph, bool short_stretches);

// Replays a stretch that has a recording. Throws if it met an index that is out of range.
void Replay(Context& context, const Stretch& stretch);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_PROGRAM_H_
