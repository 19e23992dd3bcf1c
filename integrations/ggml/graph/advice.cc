#include "integrations/ggml/graph/advice.h"

#include <map>
#include <mutex>
#include <string>

#include "backend/dtype.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/attention.h"

namespace sluice::ggml {
namespace {

void AdviseOnCache(const Tensor& attention) {
  for (const Tensor* cache : {attention.src[kK], attention.src[kV]}) {
    if (IsCacheDtype(cache->type)) continue;
    return Report::Get().WarnOnce(
        std::string("attention stays on ggml, which is much slower deep in a context, because the "
                    "KV cache is in ") +
        ggml_type_name(cache->type) + "; use q8_0, q4_0 or f16 (-ctk q8_0 -ctv q8_0)");
  }
}

// Without flash attention, a softmax follows a product by the cached keys. A soft-cap or a bias
// may come between.
void AdviseOnSoftmax(const Tensor& softmax) {
  constexpr int kMostSteps = 5;
  const Tensor* node = softmax.src[0];
  for (int step = 0; step < kMostSteps && node != nullptr && !IsProduct(*node); ++step) {
    node = node->src[0];
  }
  if (node == nullptr || !IsProductByCache(*node)) return;
  Report::Get().WarnOnce(
      "attention stays on ggml, which is much slower deep in a context; turn flash attention on "
      "(-fa on; a bare -fa in older builds and whisper.cpp; flash_attn=True in Python)");
}

// Weighs the formats by their multiplications, so that one small tensor in a mixture is let pass.
class FormatShares {
 public:
  void Add(const Tensor& product) {
    const Tensor& weight = *product.src[0];
    const double work =
        static_cast<double>(product.ne[0] * RowCount(product)) * static_cast<double>(weight.ne[0]);
    all_ += work;
    ++products_;
    if (!HasFormat(weight.type) && IsWholeWeight(weight)) lacking_[weight.type] += work;
  }

  void Advise() const {
    double lacking = 0;
    for (const auto& [type, work] : lacking_) lacking += work;
    if (products_ < kLeastProducts || 3 * lacking <= all_) return;
    for (const auto& [type, work] : lacking_) {
      Report::Get().WarnOnce(std::string("this model's ") + ggml_type_name(type) +
                             " weights stay on ggml, because Sluice lacks that format; for its "
                             "speed, use a file in Q2_K, IQ2_XXS, Q4_K_M or another that it has");
    }
  }

 private:
  static constexpr size_t kLeastProducts = 14;  // two layers

  size_t products_ = 0;
  double all_ = 0;
  std::map<int32_t, double> lacking_;
};

}  // namespace

void AdviseOn(const Graph& graph) {
  // A scheduler's split may hold only one product, so the shares are of all the graphs so far.
  static std::mutex mutex;
  static auto& shares = *new FormatShares;  // the program may compute as it exits
  const std::lock_guard<std::mutex> lock(mutex);
  for (int i = 0; i < graph.n_nodes; ++i) {
    const Tensor& node = *graph.nodes[i];
    if (!NeedsCompute(node)) continue;
    if (IsProduct(node)) shares.Add(node);
    if (OpOf(node) == Op::kAttention) AdviseOnCache(node);
    if (OpOf(node) == Op::kSoftMax) AdviseOnSoftmax(node);
  }
  shares.Advise();
}

}  // namespace sluice::ggml
