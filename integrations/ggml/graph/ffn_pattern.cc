#include "integrations/ggml/graph/ffn_pattern.h"

#include <algorithm>
#include <vector>

#include "integrations/ggml/graph/claims.h"
#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/graphs.h"
#include "integrations/ggml/trial/forms.h"

namespace sluice::ggml {
namespace {

// Before down come at most two products, two biases, two views and the activation's two nodes.
constexpr int kMostNodesBeforeDown = 8;

// The bytes from the start of a view's operand to the start of the view.
size_t OffsetOf(const Tensor& view) { return view.view_offs - view.src[0]->view_offs; }

// Whether this is a range of the columns of its operand.
bool IsColumnView(const Tensor& t) {
  if (OpOf(t) != Op::kView) return false;
  const Tensor& whole = *t.src[0];
  return std::equal(t.ne + 1, t.ne + kDimensions, whole.ne + 1) &&
         std::equal(t.nb, t.nb + kDimensions, whole.nb) && OffsetOf(t) % sizeof(float) == 0 &&
         OffsetOf(t) + t.ne[0] * sizeof(float) <= whole.ne[0] * sizeof(float);
}

// Whether this is row `slot` of each token of `rows`, which is [outputs, slots, tokens].
bool IsSlotView(const Tensor& t, const Tensor& rows, int64_t slot) {
  return OpOf(t) == Op::kView && t.src[0] == &rows && IsMatrix(t) && t.ne[0] == rows.ne[0] &&
         t.ne[1] == rows.ne[2] && t.nb[1] == rows.nb[2] && OffsetOf(t) == slot * rows.nb[1];
}

// Whether this node adds a bias to a product: one vector, or one for each expert.
bool AddsBias(const Tensor& add) {
  if (OpOf(add) != Op::kAdd && OpOf(add) != Op::kAddId) return false;
  const Tensor& product = *add.src[0];
  const Tensor& bias = *add.src[1];
  return OpOf(product) == (OpOf(add) == Op::kAdd ? Op::kMulMat : Op::kMulMatId) &&
         add.src[2] == product.src[2] && IsWholeWeight(bias) && bias.type == SLUICE_F32 &&
         ggml_is_contiguous(&bias) && IsMatrix(bias) && bias.ne[0] == product.ne[0] &&
         bias.ne[1] == product.src[0]->ne[2];
}

// Finds down, and reads the pattern backwards from there. Then grows it forwards.
class Matcher {
 public:
  Matcher(const Graph& graph, int first, int limit)
      : graph_(graph), first_(first), limit_(limit), start_(*graph.nodes[first]) {}

  std::optional<FfnPattern> Match() {
    if (!TakeDown() || !TakeHidden(*pattern_.down.product->src[1]) || !IsClosed()) return {};
    FfnPattern longest = pattern_;
    if (TakeDownBias()) {
      if (!IsClosed()) return longest;
      longest = pattern_;
    }
    return TakeWeightedSum() && IsClosed() ? pattern_ : longest;
  }

 private:
  bool Contains(const Tensor* node) const {
    return std::find(members_.begin(), members_.end(), node) != members_.end();
  }

  void Take(const Tensor& node) {
    if (!Contains(&node)) members_.push_back(&node);
  }

  // The first node after the pattern that is no view, or null. It becomes the result.
  const Tensor* TakeNext() {
    while (pattern_.end < limit_ && IsView(*graph_.nodes[pattern_.end])) ++pattern_.end;
    if (pattern_.end == limit_) return nullptr;
    pattern_.result = graph_.nodes[pattern_.end++];
    Take(*pattern_.result);
    return pattern_.result;
  }

  // Whether a product is by one matrix, or by the same experts as the pattern's first product.
  bool IsUsable(const Tensor& product) const {
    if (product.op != start_.op || product.src[2] != start_.src[2]) return false;
    const Tensor& weight = *product.src[0];
    const int64_t matrices = OpOf(product) == Op::kMulMat ? 1 : start_.src[0]->ne[2];
    return weight.ne[2] == matrices && weight.ne[3] == 1 && WhyDeclineWeight(product).empty();
  }

  // Down is the first product with another input.
  bool TakeDown() {
    for (int i = first_ + 1; i < limit_ && i <= first_ + kMostNodesBeforeDown; ++i) {
      const Tensor& node = *graph_.nodes[i];
      if (!IsProduct(node) || SharesInput(start_, node)) continue;
      pattern_.down = WholeProduct(node);
      pattern_.end = i;
      TakeNext();
      return IsUsable(node);
    }
    return false;
  }

  bool TakeHidden(const Tensor& hidden) {
    return OpOf(hidden) == Op::kGlu ? TakeGlu(hidden) : TakeActivation(hidden);
  }

  bool TakeGlu(const Tensor& glu) {
    const std::optional<Gating> gating = GatingOfGlu(glu);
    if (!gating || !TakeProjection(*glu.src[0], pattern_.gate)) return false;
    Take(glu);
    pattern_.gating = *gating;
    if (glu.src[1] != nullptr) return TakeProjection(*glu.src[1], pattern_.up);
    pattern_.gate.outputs = glu.ne[0];
    pattern_.up = pattern_.gate;
    (IsUpFirst(glu) ? pattern_.gate : pattern_.up).first += glu.ne[0];
    return true;
  }

  bool TakeActivation(const Tensor& hidden) {
    const bool squared = OpOf(hidden) == Op::kSqr;
    const Tensor& unary = squared ? *hidden.src[0] : hidden;
    if (OpOf(unary) != Op::kUnary) return false;
    const std::optional<Gating> gating = GatingOfUnary(unary);
    if (!gating || (squared && gating->activation != SLUICE_RELU)) return false;
    pattern_.gating = squared ? Gating{SLUICE_RELU2} : *gating;
    Take(hidden);
    Take(unary);
    return TakeProjection(*unary.src[0], pattern_.up);
  }

  // A product of x, then perhaps a bias, then perhaps a view of some columns.
  bool TakeProjection(const Tensor& value, Projection& projection) {
    const Tensor* node = &value;
    projection.outputs = value.ne[0];
    if (IsColumnView(*node)) {
      projection.first = static_cast<int64_t>(OffsetOf(*node) / sizeof(float));
      Take(*node);
      node = node->src[0];
    }
    if (AddsBias(*node)) {
      projection.bias = node->src[1];
      Take(*node);
      node = node->src[0];
    }
    projection.product = node;
    Take(*node);
    return SharesInput(start_, *node) && IsUsable(*node);
  }

  bool TakeDownBias() {
    if (pattern_.end == limit_) return false;
    const Tensor& add = *graph_.nodes[pattern_.end];
    if (add.src[0] != pattern_.result || !AddsBias(add)) return false;
    pattern_.down.bias = add.src[1];
    TakeNext();
    return true;
  }

  // A vector with a factor for each expert, repeated for each token, picked from, and multiplied
  // by.
  bool TakeExpertScales(const Tensor& repeat, const Tensor& results) {
    const Tensor& scales = *repeat.src[0];
    if (scales.type != SLUICE_F32 || !ggml_is_contiguous(&scales) || !IsMatrix(scales) ||
        scales.ne[0] != 1 || scales.ne[1] != start_.src[0]->ne[2] || repeat.ne[0] != 1 ||
        repeat.ne[1] != scales.ne[1] || !IsWholeWeight(StorageOf(scales))) {
      return false;
    }
    const Tensor* picked = pattern_.scale_of_slots = TakeNext();
    if (picked == nullptr || OpOf(*picked) != Op::kGetRows || picked->src[0] != &repeat ||
        picked->src[1] != pattern_.choices()) {
      return false;
    }
    const Tensor* scaled = TakeNext();
    return scaled != nullptr && OpOf(*scaled) == Op::kMul && scaled->src[0] == &results &&
           scaled->src[1] == picked;
  }

  // A MUL by the router's weights, and then a view of each slot, added from the first to the last.
  // A single slot is copied instead.
  bool TakeWeightedSum() {
    if (pattern_.choices() == nullptr || pattern_.x().ne[1] != 1) return false;
    const Tensor* unweighted = pattern_.result;
    const Tensor* rows = TakeNext();
    if (rows != nullptr && OpOf(*rows) == Op::kRepeat) {
      if (!TakeExpertScales(*rows, *unweighted)) return false;
      unweighted = pattern_.result;
      rows = TakeNext();
    }
    if (rows == nullptr || OpOf(*rows) != Op::kMul || rows->src[0] != unweighted) return false;
    const Tensor& weights = *rows->src[1];
    const int64_t slots = rows->ne[1];
    if (weights.type != SLUICE_F32 || weights.ne[0] != 1 || weights.ne[1] != slots ||
        weights.ne[2] != rows->ne[2] || Contains(&weights)) {
      return false;
    }
    pattern_.router_weights = &weights;

    const auto take_slot = [&](const Tensor& view, int64_t slot) {
      Take(view);
      return IsSlotView(view, *rows, slot);
    };
    const Tensor* sum = TakeNext();
    if (sum == nullptr || OpOf(*sum) != (slots == 1 ? Op::kCont : Op::kAdd) ||
        !take_slot(*sum->src[0], 0)) {
      return false;
    }
    if (slots == 1) return SameShape(*sum, *sum->src[0]);
    for (int64_t slot = 1; take_slot(*sum->src[1], slot); ++slot) {
      if (slot == slots - 1) return true;
      const Tensor* previous = sum;
      sum = TakeNext();
      if (sum == nullptr || OpOf(*sum) != Op::kAdd || sum->src[0] != previous) return false;
    }
    return false;
  }

  // Whether the members are all the work from node `first_` to the result, and are read only by one
  // another.
  bool IsClosed() const {
    size_t found = 0;
    int uses = 0;
    int uses_within = 0;
    for (int i = first_; i < pattern_.end; ++i) {
      const Tensor& node = *graph_.nodes[i];
      if (!Contains(&node)) {
        if (IsView(node)) continue;
        return false;
      }
      ++found;
      if (node.type != SLUICE_F32) return false;
      for (const Tensor* source : node.src) {
        if (source != nullptr && Contains(source)) ++uses_within;
      }
      if (&node == pattern_.result) continue;
      if ((node.flags & node_flags.output) != 0) return false;
      const int count = UseCount(graph_, node);
      if (count < 0) return false;
      uses += count;
    }
    return found == members_.size() && uses == uses_within;
  }

  const Graph& graph_;
  const int first_;
  const int limit_;
  const Tensor& start_;
  FfnPattern pattern_;
  std::vector<const Tensor*> members_;
};

}  // namespace

std::optional<FfnPattern> MatchFfn(const Graph& graph, int first, int limit) {
  if (first >= limit || !IsProduct(*graph.nodes[first])) return std::nullopt;
  const std::optional<FfnPattern> pattern = Matcher(graph, first, limit).Match();
  return pattern && AgreesOnFfn(*pattern) ? pattern : std::nullopt;
}

}  // namespace sluice::ggml
