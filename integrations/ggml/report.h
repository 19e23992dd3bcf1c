// What the backend tells the user: that it is on, warnings as they arise, and with SLUICE_VERBOSE=1
// a summary at exit.
#ifndef SLUICE_INTEGRATIONS_GGML_REPORT_H_
#define SLUICE_INTEGRATIONS_GGML_REPORT_H_

#include <array>
#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "integrations/ggml/host/ggml.h"
#include "integrations/ggml/library.h"

namespace sluice::ggml {

// What has run on Sluice.
struct Counts {
  // Counts a product that has run, among `operations` and by its weights' format.
  void CountProduct(const Tensor& product) {
    ++operations;
    ++products[product.src[0]->type];
  }

  void Add(const Counts& more);

  size_t steps = 0;  // small ones, outside any FFN
  size_t operations = 0;
  size_t fused = 0;
  size_t expert_blocks = 0;  // that were fused; `fused` counts dense FFNs
  size_t expert_sums = 0;    // those of them that included the weighted sum
  size_t groups = 0;         // of products that shared an input
  // Counted apart from `operations`. The last two are parts of the first.
  size_t attentions = 0;
  size_t attentions_of_streams = 0;
  size_t attentions_of_key_lists = 0;
  std::array<size_t, kTypes> products{};
};

class Report {
 public:
  static Report& Get();
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;
  ~Report() = delete;  // the program may compute as it exits

  // Says that Sluice is on, the first time that it is called.
  void Start(const char* cpu_backend);

  // Prints a warning, unless the same one has been printed before.
  void WarnOnce(const std::string& warning);

  // Records why `op` was declined. ggml asks about each operation many times, so the summary counts
  // the distinct names of first operands.
  void Decline(const Tensor& op, const std::string& reason);

  // For the summary.
  void CountGraph(bool compiled);
  void CountRegion(const Counts& counts, size_t phases);
  void CountHandBack();

 private:
  Report();
  void PrintSummary();

  const char* backend_ = nullptr;  // set by Start
  bool verbose_;
  std::mutex mutex_;
  Counts counts_;
  size_t graphs_ = 0, compilations_ = 0, regions_ = 0, phases_ = 0, hand_backs_ = 0;
  std::map<std::string, std::set<std::string>> declined_;  // reason -> names
  std::set<std::string> warnings_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_REPORT_H_
