#include "integrations/ggml/run/experts.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>

#include "integrations/ggml/run/products.h"
#include "integrations/ggml/run/rows.h"
#include "integrations/ggml/run/weights.h"

namespace sluice::ggml {
namespace {

constexpr int32_t kSkipped = -1;  // in ggml's choices and in Sluice's

float* AtLeast(std::vector<float>& scratch, int64_t values) {
  scratch.resize(std::max<size_t>(scratch.size(), values));
  return scratch.data();
}

// x has a row for each slot of a token, or fewer, which then repeat.
const float* InputRow(const Tensor& x, int64_t route, int64_t slots) {
  return RowAt(x, route % slots % x.ne[1], route / slots);
}

}  // namespace

void ExpertRunner::ReadChoices(const Tensor& product) {
  const Tensor& experts = *product.src[0];
  const Tensor& choices = *product.src[2];
  routes_.clear();
  for (int64_t token = 0; token < choices.ne[1]; ++token) {
    const char* row = static_cast<const char*>(choices.data) + token * choices.nb[1];
    for (int64_t slot = 0; slot < choices.ne[0]; ++slot) {
      int32_t expert;
      std::memcpy(&expert, row + slot * choices.nb[0], sizeof(expert));
      if (expert < kSkipped || expert >= experts.ne[2]) {
        throw std::out_of_range(ggml_get_name(&experts) +
                                (" has no expert " + std::to_string(expert)));
      }
      routes_.push_back(expert);
    }
  }
}

sluice_matrix ExpertRunner::RowPerSlot(const Tensor& x, int64_t slots) {
  if (x.ne[1] == slots) return AllRows(x);
  const int64_t rows = slots * x.ne[2];
  float* gathered = AtLeast(gathered_, rows * x.ne[0]);
  for (int64_t route = 0; route < rows; ++route) {
    std::copy_n(InputRow(x, route, slots), x.ne[0], gathered + route * x.ne[0]);
  }
  return View(gathered, rows, x.ne[0]);
}

// The choices and the router's weights are copied first, since the result may lie over them.
void ExpertRunner::RunBlock(Context& context, const FfnPattern& block) {
  ReadChoices(*block.up.product);
  // Without the sum, as when a GPU computes that, each slot runs as a token with one expert.
  const int64_t slots = block.choices()->ne[0];
  const bool summed = block.router_weights != nullptr;
  const sluice_matrix x = summed ? AllRows(block.x()) : RowPerSlot(block.x(), slots);
  sluice_routing routing{1, routes_.data(), nullptr};
  if (summed) {
    float* dense = AtLeast(router_weights_, slots * x.rows);
    for (int64_t route = 0; route < slots * x.rows; ++route) {
      dense[route] = *RowAt(*block.router_weights, route % slots, route / slots);
    }
    routing = {slots, routes_.data(), dense};
  }
  std::optional<Stack> gate;
  if (block.gate.product != nullptr) gate = BorrowStack(context, block.gate);
  context.Experts(block.gating.activation, gate ? &*gate : nullptr, BorrowStack(context, block.up),
                  BorrowStack(context, block.down), routing, x, AllRows(*block.result),
                  block.gating.options);
}

// For each expert: gathers its tokens, multiplies them at once, and scatters the results.
void ExpertRunner::RunProducts(Context& context, const std::vector<const Tensor*>& products) {
  const Tensor& x = *products[0]->src[1];
  const int64_t inputs = x.ne[0];
  const int64_t slots = products[0]->ne[1];
  int64_t all_outputs = 0;
  for (const Tensor* product : products) all_outputs += product->ne[0];

  ReadChoices(*products[0]);
  sorted_routes_.resize(routes_.size());
  std::iota(sorted_routes_.begin(), sorted_routes_.end(), 0);
  const auto by_expert = [&](int64_t a, int64_t b) { return routes_[a] < routes_[b]; };
  std::sort(sorted_routes_.begin(), sorted_routes_.end(), by_expert);

  std::vector<sluice_matrix> outs(products.size());
  for (auto first = sorted_routes_.begin(), last = first; first != sorted_routes_.end();
       first = last) {
    last = std::upper_bound(first, sorted_routes_.end(), *first, by_expert);
    const int64_t rows = last - first;
    float* results = AtLeast(results_, rows * all_outputs);
    for (size_t p = 0; p < products.size(); results += rows * products[p++]->ne[0]) {
      outs[p] = View(results, rows, products[p]->ne[0]);
    }
    if (routes_[*first] == kSkipped) {
      std::fill_n(results_.data(), rows * all_outputs, 0.0f);
    } else {
      float* gathered = AtLeast(gathered_, rows * inputs);
      for (int64_t i = 0; i < rows; ++i) {
        std::copy_n(InputRow(x, first[i], slots), inputs, gathered + i * inputs);
      }
      Multiply(context, products, routes_[*first], View(gathered, rows, inputs), outs.data());
    }
    for (size_t p = 0; p < products.size(); ++p) {
      for (int64_t i = 0; i < rows; ++i) {
        std::copy_n(static_cast<const float*>(outs[p].data) + i * outs[p].cols, outs[p].cols,
                    RowAt(*products[p], first[i] % slots, first[i] / slots));
      }
    }
  }
}

}  // namespace sluice::ggml
