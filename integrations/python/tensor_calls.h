// Layers and attention that take PyTorch's CPU tensors and return a new one, of a given
// torch.dtype. They are the cheapest way from Python into the library.
#ifndef SLUICE_INTEGRATIONS_PYTHON_TENSOR_CALLS_H_
#define SLUICE_INTEGRATIONS_PYTHON_TENSOR_CALLS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>
#include <forward_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "integrations/python/shared_context.h"
#include "integrations/python/tensor.h"
#include "sluice/sluice.hpp"

namespace sluice::python {

// One parameter as Sluice's weights: sides[side][expert]. It has two sides if it holds gate and up,
// and one expert if it is a matrix.
struct Stack {
  std::vector<std::vector<const Weights*>> sides;
  int64_t outputs;  // of one side
  bool alternate;   // the parameter's outputs go to each side in turn, and not half and half
};

// The activation, limit and up_offset of an FFN, and whether up comes before gate.
using Gating = std::tuple<sluice_activation, float, float, bool>;

// The sides of some stacks, in order, with their biases. A PyTorch bias can change at any time and
// leave no trace, so it is read anew for each call.
class Sides {
 public:
  void Add(const Stack& stack, nb::handle bias) {
    const float* values = nullptr;
    if (!bias.is_none()) {
      const auto experts = static_cast<int64_t>(stack.sides.at(0).size());
      biases_.push_back(Tensor::Floats("bias", bias, experts, Width(stack)));
      values = reinterpret_cast<const float*>(biases_.back().data());
    }
    for (size_t i = 0; i < stack.sides.size(); ++i) sides_.push_back({&stack, i, values});
  }

  // Those of an FFN, as gate, up and down, or the last two.
  static Sides OfFfn(const std::vector<const Stack*>& stacks, const nb::sequence& biases,
                     bool up_first) {
    Sides sides;
    for (size_t i = 0; i < stacks.size(); ++i) sides.Add(*stacks[i], biases[i]);
    if (sides.count() != 2 && sides.count() != 3) throw nb::value_error("expected 2 or 3 layers");
    if (up_first) std::swap(sides.sides_[0], sides.sides_[1]);
    return sides;
  }

  static int64_t Width(const Stack& stack) {
    return static_cast<int64_t>(stack.sides.size()) * stack.outputs;
  }

  size_t count() const { return sides_.size(); }

  // These two need no GIL.
  const Weights& At(size_t index, int64_t expert = 0) {
    const auto& [stack, side, bias] = sides_[index];
    const Weights& plain = *stack->sides[side].at(expert);
    if (bias == nullptr) return plain;
    const float* row = bias + expert * Width(*stack);
    if (!stack->alternate) {
      return biased_.emplace_front(plain.Slice(0, stack->outputs, row + side * stack->outputs));
    }
    std::vector<float> own(stack->outputs);
    for (size_t i = 0; i < own.size(); ++i) own[i] = row[i * stack->sides.size() + side];
    return biased_.emplace_front(plain.Slice(0, stack->outputs, own.data()));
  }

  const Weights* Gate(int64_t expert = 0) { return count() == 3 ? &At(0, expert) : nullptr; }

 private:
  struct Side {
    const Stack* stack;
    size_t index;
    const float* bias;
  };

  std::vector<Side> sides_;
  std::vector<Tensor> biases_;
  std::forward_list<Weights> biased_;
};

inline nb::object TensorLinear(Context& context, const Stack& stack, nb::handle bias, nb::handle x,
                               nb::handle dtype) {
  if (stack.alternate) throw nb::value_error("a linear layer's outputs cannot alternate");
  Sides sides;
  sides.Add(stack, bias);
  const Tensor input = Tensor::Dense("x", x);
  const Tensor out = input.Empty(Sides::Width(stack), dtype);
  const sluice_matrix rows = input.Matrix();
  const int64_t side_bytes = stack.outputs * out.ElementBytes();
  const int64_t row_bytes = Sides::Width(stack) * out.ElementBytes();
  context.Run({}, [&](sluice::Context& c) {
    for (size_t i = 0; i < sides.count(); ++i) {
      const std::byte* first = rows.rows == 0 ? nullptr : out.data() + i * side_bytes;
      c.Linear(sides.At(i), rows, View(first, rows.rows, stack.outputs, row_bytes, out.dtype()));
    }
  });
  return out.object();
}

inline nb::object TensorFfn(Context& context, const Gating& gating,
                            const std::vector<const Stack*>& stacks, const nb::sequence& biases,
                            nb::handle x, nb::handle dtype) {
  Sides sides = Sides::OfFfn(stacks, biases, std::get<3>(gating));
  const Tensor input = Tensor::Dense("x", x);
  const Tensor out = input.Empty(stacks.back()->outputs, dtype);
  const sluice_matrix source = input.Matrix();
  const sluice_matrix target = out.Matrix();
  context.Run({}, [&](sluice::Context& c) {
    const auto [f, limit, up_offset, up_first] = gating;
    const size_t up = sides.count() - 2;
    c.Ffn(f, sides.Gate(), sides.At(up), sides.At(up + 1), source, target, {limit, up_offset});
  });
  return out.object();
}

using Chosen = nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// As in transformers, an index equal to the number of experts is skipped.
inline nb::object TensorExperts(Context& context, const Gating& gating,
                                const std::vector<const Stack*>& stacks, const nb::sequence& biases,
                                const Chosen& chosen, nb::handle weights, nb::handle x,
                                nb::handle dtype) {
  Sides sides = Sides::OfFfn(stacks, biases, std::get<3>(gating));
  const Tensor input = Tensor::Dense("x", x);
  const Tensor out = input.Empty(stacks.back()->outputs, dtype);
  const sluice_matrix source = input.Matrix();
  const sluice_matrix target = out.Matrix();
  if (static_cast<int64_t>(chosen.shape(0)) != source.rows) {
    throw nb::value_error("the router chose experts for another number of tokens than x has");
  }
  const auto per_token = static_cast<int64_t>(chosen.shape(1));
  const Tensor factors = Tensor::Floats("the router's weights", weights, source.rows, per_token);
  context.Run({}, [&](sluice::Context& c) {
    const size_t up = sides.count() - 2;
    const auto count = static_cast<int64_t>(stacks.back()->sides[0].size());
    std::vector<sluice_expert> table(count);
    std::vector<int32_t> slots(chosen.size(), -1);
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      const int64_t expert = chosen.data()[slot];
      if (expert < 0 || expert > count) {
        throw std::out_of_range("the router chose expert " + std::to_string(expert) + " of " +
                                std::to_string(count));
      }
      if (expert == count) continue;
      slots[slot] = static_cast<int32_t>(expert);
      if (table[expert].up != nullptr) continue;
      table[expert] = Expert(sides.Gate(expert), sides.At(up, expert), sides.At(up + 1, expert));
    }
    const auto [f, limit, up_offset, up_first] = gating;
    c.Experts(f, table, {per_token, slots.data(), reinterpret_cast<const float*>(factors.data())},
              source, target, {limit, up_offset});
  });
  return out.object();
}

// The sequences of a [batch][head][token][size] tensor, for use without the GIL.
class Sequences {
 public:
  // A tensor with one sequence serves the whole batch.
  Sequences(const char* name, nb::handle object, int64_t batch)
      : tensor_(Tensor::Batch(name, object)) {
    if (tensor_.Size(0) != batch && tensor_.Size(0) != 1) {
      throw nb::value_error(
          nb::str("{} has {} sequences; expected {}").format(name, tensor_.Size(0), batch).c_str());
    }
    const std::array<int64_t, 4> strides = tensor_.Strides();
    const auto bytes = [&](size_t i) {
      return tensor_.Size(i) > 1 ? strides[i] * tensor_.ElementBytes() : 0;
    };
    first_ = HeadsView(tensor_.data(), tensor_.Size(2), tensor_.Size(1), tensor_.Size(3), bytes(2),
                       bytes(1), tensor_.dtype());
    sequence_bytes_ = bytes(0);
  }

  const Tensor& tensor() const { return tensor_; }

  sluice_heads operator[](int64_t index) const {
    sluice_heads heads = first_;
    heads.data = tensor_.data() + index * sequence_bytes_;
    return heads;
  }

 private:
  Tensor tensor_;
  sluice_heads first_{};
  int64_t sequence_bytes_ = 0;
};

// The result is [batch][token][head][size]. `mask` is None or has one head, and `sinks` may be
// None. With `causal`, the last query sees the last key.
inline nb::object TensorAttention(Context& context, int64_t batch, nb::handle query, nb::handle key,
                                  nb::handle value, nb::handle mask, nb::handle sinks, bool causal,
                                  float scale, float softcap, nb::handle dtype) {
  const Sequences q("query", query, batch);
  const Sequences k("key", key, batch);
  const Sequences v("value", value, batch);
  const int64_t tokens = q[0].tokens;
  const int64_t heads = q[0].heads;
  const int64_t size = v[0].size;
  std::optional<Sequences> masks;
  if (!mask.is_none()) masks.emplace("attention_mask", mask, batch);
  std::optional<Tensor> logits;
  if (!sinks.is_none()) logits = Tensor::Floats("s_aux", sinks, 1, heads);
  const Tensor out = q.tensor().Empty(nb::make_tuple(batch, tokens, heads, size), dtype);
  context.Run({}, [&](sluice::Context& c) {
    AttentionOptions options{scale, softcap, causal};
    if (logits) options.sinks = reinterpret_cast<const float*>(logits->data());
    for (int64_t i = 0; i < batch; ++i) {
      const sluice_heads own = masks ? (*masks)[i] : sluice_heads{};
      const sluice_matrix rows = View(own.data, own.tokens, own.size, own.token_bytes, own.dtype);
      options.mask = masks ? &rows : nullptr;
      const std::byte* target = out.data() + i * tokens * heads * size * out.ElementBytes();
      c.Attention(q[i], k[i], v[i], HeadsView(target, tokens, heads, size, 0, 0, out.dtype()),
                  options);
    }
  });
  return out.object();
}

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_TENSOR_CALLS_H_
