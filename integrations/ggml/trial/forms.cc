#include "integrations/ggml/trial/forms.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <mutex>
#include <new>
#include <string>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/attention.h"
#include "integrations/ggml/steps/steps.h"
#include "integrations/ggml/trial/tiny_graph.h"

namespace sluice::ggml {
namespace {

// All that tells one form from another. The first is the operation.
using Form = std::array<int64_t, 24>;

// The answer for `form`, from trial(graph) if it is new. name() is for the user.
template <class Name, class Trial>
bool Agrees(const Form& form, const Name& name, const Trial& trial) {
  static std::mutex mutex;
  static auto& answers = *new std::map<Form, bool>;  // the program may compute as it exits
  static thread_local bool in_trial = false;
  if (in_trial) return true;  // Sluice's side of it is asking
  const std::lock_guard<std::mutex> lock(mutex);
  if (const auto known = answers.find(form); known != answers.end()) return known->second;

  bool agrees = false;
  std::string cause = "ggml's result differs from Sluice's";
  in_trial = true;
  try {
    TinyGraph graph;
    agrees = trial(graph);
  } catch (const std::exception& error) {
    cause = error.what();
  }
  in_trial = false;
  if (!agrees) {
    Report::Get().WarnOnce(name() + " stays on ggml, because in a trial " + cause +
                           "; update Sluice");
  }
  return answers[form] = agrees;
}

// Copies the nodes of an FFN, from its result back to its input, at a small size.
class TinyFfn {
 public:
  TinyFfn(TinyGraph& graph, const FfnPattern& ffn) : graph_(graph), ffn_(ffn) {
    if (ffn.choices() == nullptr) {
      copies_[&ffn.x()] = graph.Values(SLUICE_F32, {kWidth, kTokens});
      return;
    }
    slots_ = std::min(ffn.choices()->ne[0], kMostSlots);
    experts_ = slots_ + 1;
    copies_[&ffn.x()] = graph.Values(SLUICE_F32, {kWidth, ffn.x().ne[1] > 1 ? slots_ : 1, kTokens});
    copies_[ffn.choices()] = graph.Indices({slots_, kTokens}, static_cast<int32_t>(experts_));
    if (ffn.router_weights == nullptr) return;
    copies_[ffn.router_weights] = graph.Values(SLUICE_F32, {1, slots_, kTokens});
    if (const Tensor* picked = ffn.scale_of_slots) {
      Tensor* all = graph.Like(*picked->src[0], {1, experts_, kTokens},
                               {graph.Values(SLUICE_F32, {1, experts_})});
      copies_[picked] = graph.Like(*picked, {1, slots_, kTokens}, {all, copies_[ffn.choices()]});
    }
  }

  // Of a sum of many slots, only the start is copied.
  Tensor* Result() {
    const Tensor* result = ffn_.result;
    if (ffn_.router_weights == nullptr) return Copy(result);
    for (int64_t slot = ffn_.choices()->ne[0]; slot > slots_; --slot) result = result->src[0];
    return Copy(result);
  }

  static constexpr int64_t kMostSlots = 3;

 private:
  static constexpr int64_t kWidth = 32, kTokens = 3;

  Tensor* Copy(const Tensor* real) {
    if (real == nullptr) return nullptr;
    Tensor*& copy = copies_[real];
    if (copy == nullptr) copy = IsProduct(*real) ? CopyProduct(*real) : CopyStep(*real);
    return copy;
  }

  Tensor* CopyProduct(const Tensor& real) {
    Tensor* x = Copy(real.src[1]);
    const bool is_down = &real == ffn_.down.product;
    const int64_t outputs = !is_down && real.ne[0] != ffn_.up.outputs ? 2 * kWidth : kWidth;
    Tensor* weight = graph_.Values(SLUICE_F32, {kWidth, outputs, experts_});
    // So that the activation sees values of about 1.
    auto* values = static_cast<float*>(weight->data);
    for (int64_t i = 0; i < kWidth * RowCount(*weight); ++i) values[i] /= 8;
    const Shape shape = slots_ == 0 ? Shape{outputs, kTokens} : Shape{outputs, slots_, kTokens};
    return graph_.Like(real, shape, {weight, x, Copy(real.src[2])});
  }

  Tensor* CopyStep(const Tensor& real) {
    Tensor* first = Copy(real.src[0]);
    if (OpOf(real) == Op::kView) return CopyView(real, first);
    if (OpOf(real) == Op::kGlu) return GluLike(graph_, real, first, Copy(real.src[1]));
    const bool adds_bias =
        real.src[1] != nullptr && IsProduct(*real.src[0]) && OpOf(real) != Op::kMul;
    Tensor* second =
        adds_bias ? graph_.Values(SLUICE_F32, {first->ne[0], experts_}) : Copy(real.src[1]);
    return graph_.Like(real, Shape::Of(*first), {first, second, Copy(real.src[2])});
  }

  Tensor* CopyView(const Tensor& real, Tensor* of) {
    const size_t offset = real.view_offs - real.src[0]->view_offs;
    if (OpOf(*real.src[0]) == Op::kMul) {  // one slot of each token
      const size_t all = of->nb[3];
      return graph_.View(of, {kWidth, kTokens}, {of->nb[2], all, all},
                         offset / real.src[0]->nb[1] * of->nb[1]);
    }
    return graph_.View(of, {kWidth, of->ne[1], of->ne[2]}, {of->nb[1], of->nb[2], of->nb[3]},
                       offset != 0 ? kWidth * sizeof(float) : 0);
  }

  TinyGraph& graph_;
  const FfnPattern& ffn_;
  int64_t slots_ = 0;  // 0 in a dense FFN
  int64_t experts_ = 1;
  std::map<const Tensor*, Tensor*> copies_;
};

}  // namespace

bool AgreesOnProduct(const Tensor& product) {
  const int32_t type = product.src[0]->type;
  const auto name = [&] {
    return ggml_op_desc(&product) + (" by " + std::string(ggml_type_name(type)));
  };
  return Agrees({product.op, type}, name, [&](TinyGraph& graph) {
    constexpr int64_t kInputs = 256, kOutputs = 16, kTokens = 3, kMatrices = 3, kSlots = 2;
    const auto input = [&](int64_t ne1, int64_t ne2) {
      return graph.Values(SLUICE_F32, {kInputs, ne1, ne2});
    };
    Tensor* stack = graph.Values(type, {kInputs, kOutputs, kMatrices});
    if (OpOf(product) == Op::kMulMat) {
      Tensor* matrix = graph.Values(type, {kInputs, kOutputs});
      constexpr int64_t kHeads = 2 * kMatrices;
      return graph.Agrees(
          {graph.Like(product, {kOutputs, kTokens}, {matrix, input(kTokens, 1)}),
           graph.Like(product, {kOutputs, kTokens, kHeads}, {stack, input(kTokens, kHeads)})});
    }
    Tensor* choices = graph.Indices({kSlots, kTokens}, kMatrices);
    const auto routed = [&](int64_t inputs_per_token) {
      return graph.Like(product, {kOutputs, kSlots, kTokens},
                        {stack, input(inputs_per_token, kTokens), choices});
    };
    return graph.Agrees({routed(1), routed(kSlots)});
  });
}

bool AgreesOnStep(const Tensor& node, const StepKind& kind) {
  const auto type = [&](int source) {
    return node.src[source] != nullptr ? node.src[source]->type : -1;
  };
  // RoPE's parameters mean something only together with its size.
  Form form = {node.op,
               node.type,
               type(0),
               type(1),
               type(2),
               &kind == &kRopeStep ? node.ne[0] : 0,
               reinterpret_cast<intptr_t>(&kind)};
  constexpr size_t kFirstParameter = 7;
  for (size_t i = 0; i < kind.parameters; ++i) {
    form[kFirstParameter + i] = i < kind.choosing ? node.op_params[i] : node.op_params[i] != 0;
  }
  const auto name = [&] { return std::string(ggml_op_desc(&node)); };
  return Agrees(form, name,
                [&](TinyGraph& graph) { return graph.Agrees({kind.shrink(graph, node)}); });
}

bool AgreesOnAttention(const Tensor& attention) {
  const Tensor* const* real = attention.src;
  const int32_t k_type = real[kK]->type, v_type = real[kV]->type;
  const int64_t streams = std::min<int64_t>(real[kQ]->ne[3], 2);
  const int32_t mask_type = real[kMask] != nullptr ? real[kMask]->type : -1;
  const bool mask_per_head = real[kMask] != nullptr && real[kMask]->ne[2] > 1;
  const bool has_sinks = real[kSinks] != nullptr, has_list = real[kKeys] != nullptr;
  const Form form = {attention.op,
                     k_type,
                     v_type,
                     streams,
                     mask_type,
                     mask_per_head,
                     has_sinks,
                     has_list,
                     FloatParameter(attention, kMaxBias) != 0,
                     FloatParameter(attention, kSoftcap) != 0};
  const auto name = [&] { return std::string("attention in ") + ggml_type_name(k_type); };
  return Agrees(form, name, [&](TinyGraph& graph) {
    constexpr int64_t kSize = 32, kQueries = 3, kHeads = 6, kKeyHeads = 2, kTokens = 8;
    constexpr int64_t kMaskRows = 64;  // older versions pad them
    const Shape cache = {kSize, kTokens, kKeyHeads, has_list ? 1 : streams};
    const Shape mask = {kTokens, kMaskRows, mask_per_head ? kHeads : 1, streams};
    Tensor* node = graph.Like(
        attention, {kSize, kHeads, kQueries, streams},
        {graph.Values(SLUICE_F32, {kSize, kQueries, kHeads, streams}), graph.Values(k_type, cache),
         graph.Values(v_type, cache), mask_type >= 0 ? graph.Values(mask_type, mask) : nullptr,
         has_sinks ? graph.Values(SLUICE_F32, {kHeads}) : nullptr,
         has_list ? graph.Indices({kTokens, streams}, kTokens) : nullptr});
    SetIfUsed(*node, kScale, 0.125f);
    SetIfUsed(*node, kMaxBias, 3);
    SetIfUsed(*node, kSoftcap, 1.5f);
    node->op_params[kMostVisibleKeys] = 0;
    return graph.Agrees({node});
  });
}

bool AgreesOnFfn(const FfnPattern& ffn) {
  const Tensor& hidden = *ffn.down.product->src[1];
  const bool routed = ffn.choices() != nullptr;
  const Form form = {hidden.op,
                     hidden.op_params[0],
                     hidden.op_params[1],
                     hidden.src[1] != nullptr,
                     ffn.up.product->op,
                     ffn.gate.product == ffn.up.product,
                     ffn.gate.bias != nullptr,
                     ffn.up.bias != nullptr,
                     ffn.down.bias != nullptr,
                     ffn.router_weights != nullptr,
                     routed ? std::min(ffn.choices()->ne[0], TinyFfn::kMostSlots) : 0,
                     routed && ffn.x().ne[1] > 1,
                     ffn.scale_of_slots != nullptr};
  const auto name = [&] {
    return std::string(routed ? "a block of experts with " : "an FFN with ") +
           ggml_op_desc(&hidden);
  };
  return Agrees(form, name,
                [&](TinyGraph& graph) { return graph.Agrees({TinyFfn(graph, ffn).Result()}); });
}

}  // namespace sluice::ggml
