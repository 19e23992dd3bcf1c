#include "integrations/ggml/report.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "integrations/ggml/messages.h"

namespace sluice::ggml {

void Counts::Add(const Counts& more) {
  for (const auto count :
       {&Counts::steps, &Counts::operations, &Counts::fused, &Counts::expert_blocks,
        &Counts::expert_sums, &Counts::groups, &Counts::attentions, &Counts::attentions_of_streams,
        &Counts::attentions_of_key_lists}) {
    this->*count += more.*count;
  }
  for (size_t type = 0; type < products.size(); ++type) products[type] += more.products[type];
}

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
      backend_, counts_.operations, counts_.fused, counts_.attentions,
      counts_.attentions_of_streams, counts_.attentions_of_key_lists, counts_.expert_blocks,
      counts_.expert_sums, counts_.groups);
  std::fprintf(
      stderr,
      "sluice: %zu graphs (%zu compiled) ran in %zu regions of Sluice's, with %zu phases and "
      "%zu small steps, and in %zu of ggml's\n",
      graphs_, compilations_, regions_, phases_, counts_.steps, hand_backs_);
  std::string formats;
  for (size_t type = 0; type < counts_.products.size(); ++type) {
    if (counts_.products[type] == 0) continue;
    formats.append(formats.empty() ? "" : ", ").append(std::to_string(counts_.products[type]));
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

void Report::CountGraph(bool compiled) {
  if (!verbose_) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  ++graphs_;
  if (compiled) ++compilations_;
}

void Report::CountRegion(const Counts& counts, size_t phases) {
  if (!verbose_) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  counts_.Add(counts);
  ++regions_;
  phases_ += phases;
}

void Report::CountHandBack() {
  if (!verbose_) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  ++hand_backs_;
}

void Report::Decline(const Tensor& op, const std::string& reason) {
  if (!verbose_) return;
  const std::lock_guard<std::mutex> lock(mutex_);
  declined_[ggml_op_desc(&op) + (": " + reason)].insert(ggml_get_name(op.src[0]));
}

}  // namespace sluice::ggml
