#include "integrations/ggml/report.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace sluice::ggml {

Report& Report::Get() {
  static Report report;
  return report;
}

Report::Report() {
  const char* setting = std::getenv("SLUICE_VERBOSE");
  verbose_ = setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

Report::~Report() {
  if (!verbose_ || backend_ == nullptr) return;
  std::fprintf(
      stderr,
      "sluice: %s took %zu operations and fused %zu FFNs; "
      "it ran attention %zu times (%zu on several streams, %zu on lists of keys); "
      "it fused %zu blocks of experts (%zu with their sums) and ran %zu groups of products\n",
      backend_, operations.load(), fused.load(), attentions.load(), attentions_of_streams.load(),
      attentions_of_key_lists.load(), expert_blocks.load(), expert_sums.load(), groups.load());
  std::string formats;
  for (size_t type = 0; type < products_.size(); ++type) {
    if (products_[type] == 0) continue;
    formats.append(formats.empty() ? "" : ", ").append(std::to_string(products_[type]));
    formats.append(" by ").append(ggml_type_name(static_cast<ggml_type>(type)));
  }
  if (!formats.empty()) std::fprintf(stderr, "sluice: its products were %s\n", formats.c_str());
  for (const auto& [what, names] : declined_) {
    std::fprintf(stderr, "sluice: declined %s (%zu, such as on \"%s\")\n", what.c_str(),
                 names.size(), names.begin()->c_str());
  }
}

void Report::Start(const char* cpu_backend) {
  if (std::exchange(backend_, cpu_backend) != nullptr) return;
  std::fprintf(stderr, "sluice: on, using %s\n", backend_);
}

void Report::WarnOnce(const std::string& warning) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (warnings_.insert(warning).second)
    std::fprintf(stderr, "sluice: warning: %s\n", warning.c_str());
}

void Report::Decline(const ggml_tensor& op, const std::string& reason) {
  if (!verbose_) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  declined_[ggml_op_desc(&op) + (": " + reason)].insert(op.src[0]->name);
}

}  // namespace sluice::ggml
