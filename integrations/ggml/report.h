// What the backend tells the user: that it is on, warnings as they arise, and with SLUICE_VERBOSE=1
// a summary at exit.
#ifndef SLUICE_INTEGRATIONS_GGML_REPORT_H_
#define SLUICE_INTEGRATIONS_GGML_REPORT_H_

#include <array>
#include <atomic>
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

  std::atomic<size_t> operations{0};
  std::atomic<size_t> fused{0};
  std::atomic<size_t> expert_blocks{0};  // that were fused; `fused` counts dense FFNs
  std::atomic<size_t> expert_sums{0};    // those of them that included the weighted sum
  std::atomic<size_t> groups{0};         // of products that shared an input
  // Counted apart from `operations`. The last two are parts of the first.
  std::atomic<size_t> attentions{0};
  std::atomic<size_t> attentions_of_streams{0};
  std::atomic<size_t> attentions_of_key_lists{0};
  std::array<std::atomic<size_t>, kTypes> products{};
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

  Counts counts;

 private:
  Report();
  void PrintSummary();

  const char* backend_ = nullptr;  // set by Start
  bool verbose_;
  std::mutex mutex_;
  std::map<std::string, std::set<std::string>> declined_;  // reason -> names
  std::set<std::string> warnings_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_REPORT_H_
