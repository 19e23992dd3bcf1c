#include "integrations/ggml/report.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "integrations/ggml/messages.h"

namespace sluice::ggml {

Report& Report::Get() {
  static Report& report = *new Report;
  return report;
}

Report::Report() {
  const char* setting = std::getenv("SLUICE_VERBOSE");
  verbose_ = setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

void Report::PrintSummary() {
  const std::lock_guard<std::mutex> lock(mutex_);
  std::fprintf(
      stderr,
      "sluice: %s took %zu operations and fused %zu FFNs; "
      "it ran attention %zu times (%zu on several streams, %zu on lists of keys); "
      "it fused %zu blocks of experts (%zu with their sums) and ran %zu groups of products\n",
      backend_, counts.operations.load(), counts.fused.load(), counts.attentions.load(),
      counts.attentions_of_streams.load(), counts.attentions_of_key_lists.load(),
      counts.expert_blocks.load(), counts.expert_sums.load(), counts.groups.load());
  std::string formats;
  for (size_t type = 0; type < counts.products.size(); ++type) {
    if (counts.products[type] == 0) continue;
    formats.append(formats.empty() ? "" : ", ").append(std::to_string(counts.products[type]));
    formats.append(" by ").append(ggml_type_name(static_cast<sluice_dtype>(type)));
  }
  if (!formats.empty()) std::fprintf(stderr, "sluice: its products were %s\n", formats.c_str());
  for (const auto& [what, names] : declined_) {
    std::fprintf(stderr, "sluice: declined %s (%zu, such as on \"%s\")\n", what.c_str(),
                 names.size(), names.begin()->c_str());
  }
}

void Report::Start(const char* cpu_backend) {
  if (std::exchange(backend_, cpu_backend) != nullptr) return;
  Say(std::string("on, using ") + backend_);
  if (verbose_) std::atexit([] { Get().PrintSummary(); });
}

void Report::WarnOnce(const std::string& warning) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (warnings_.insert(warning).second) Say("warning: " + warning);
}

void Report::Decline(const Tensor& op, const std::string& reason) {
  if (!verbose_) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  declined_[ggml_op_desc(&op) + (": " + reason)].insert(ggml_get_name(op.src[0]));
}

}  // namespace sluice::ggml
