// Finds how llama.cpp moves a recurrent layer's states, so that they can stay in its cache:
//
//   cache ─ GET_ROWS ─ GATED_DELTA_NET ─ CPY ─ cache        cache ─ SSM_SCAN ─ CPY ─ cache
#ifndef SLUICE_INTEGRATIONS_GGML_STEPS_STATES_H_
#define SLUICE_INTEGRATIONS_GGML_STEPS_STATES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {

// The nodes that compute from the site's node, or from a view of it, in order. None if one may lie
// beyond the next few layers' nodes or past the site's limit, or if the program may read it too.
std::optional<std::vector<int>> ReadersOf(const Site& site);

// Whether no node after the site's and before `end` reads or writes the memory of `cache`.
bool IsUntouched(const Site& site, int end, const Tensor& cache);

// Rows of a cache that receive states: one for each sequence, and again for each snapshot.
struct Store {
  const Tensor* node;
  void* data;
  size_t row_bytes;
  size_t snapshot_bytes;
  int64_t snapshots;
};

// As the library takes them. It refers to itself, so it stays where it is made.
class States {
 public:
  // The sources are `sources` of `table`, or its first rows if that is null.
  States(Recorder& recorder, const sluice_matrix& table, const int32_t* sources, int64_t sequences,
         const Store& store);
  States(const States&) = delete;
  States& operator=(const States&) = delete;
  ~States() = default;

  const sluice_states& get() const { return states_; }

 private:
  sluice_matrix table_;
  sluice_matrix pool_;
  sluice_states states_ = {};
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_STEPS_STATES_H_
