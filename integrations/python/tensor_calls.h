// Layers and attention that take PyTorch's CPU tensors and return a new one, of a given
// torch.dtype. They are the cheapest way from Python into the library. Each takes the arguments of
// its namesake in sluice/torch/_references.py, and returns None where PyTorch should run that.
#ifndef SLUICE_INTEGRATIONS_PYTHON_TENSOR_CALLS_H_
#define SLUICE_INTEGRATIONS_PYTHON_TENSOR_CALLS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "integrations/python/shared_context.h"
#include "integrations/python/tensor.h"
#include "integrations/python/tensor_layer.h"
#include "sluice/sluice.hpp"

namespace sluice::python {

// Takes a call's arguments in turn.
class Arguments {
 public:
  explicit Arguments(const nb::args& all) : all_(all) {}

  bool empty() const { return next_ == all_.size(); }

  nb::handle Next() {
    if (empty()) throw nb::type_error("too few arguments");
    return all_[next_++];
  }

  template <class T>
  T As() {
    return nb::cast<T>(Next());
  }

  // Nothing, if its weight is None.
  std::optional<TensorLayer> OptionalLayer(size_t rank) {
    const nb::handle weight = Next(), bias = Next();
    const int form = As<int>();
    if (weight.is_none()) return std::nullopt;
    return TensorLayer(weight, bias, form, rank);
  }

  TensorLayer Layer(size_t rank) { return OptionalLayer(rank).value(); }

 private:
  const nb::args& all_;
  size_t next_ = 0;
};

template <nb::object (*kCall)(Context&, Arguments&)>
nb::object OrNone(Context& context, const nb::args& all) {
  try {
    Arguments arguments(all);
    return kCall(context, arguments);
  } catch (const Unfit&) {
    return nb::none();
  }
}

// Measured. In f32, PyTorch's BLAS overtakes Sluice's kernels for borrowed weights once a batch has
// half as many rows as the layer's shorter side. Fusing an FFN doubles that.
inline void LeaveLargeBatch(const Tensor& x, const TensorLayer& layer, nb::handle dtype,
                            bool fused = false) {
  constexpr int64_t kLeastRows = 192;
  if (layer.dtype() != SLUICE_F32 || !dtype.is(Torch::Get().float32)) return;
  const sluice_matrix batch = x.Matrix();
  const int64_t side = std::min(batch.cols, layer.outputs());
  if (batch.rows >= std::max(kLeastRows, fused ? side : side / 2)) throw Unfit();
}

// For weights that Sluice holds: a new tensor like x, which run(context, x, out) fills.
template <class Run>
nb::object IntoNewTensor(Context& context, nb::handle input, int64_t outputs, const Run& run) {
  try {
    const Tensor x = Tensor::Dense(input);
    const Tensor out = x.Empty(outputs, nb::getattr(input, Torch::Get().dtype));
    const sluice_matrix source = x.Matrix(), target = out.Matrix();
    context.Run({}, [&](sluice::Context& c) { run(c, source, target); });
    return out.object();
  } catch (const Unfit&) {
    return nb::none();
  }
}

inline nb::object TensorLinear(Context& context, Arguments& arguments) {
  const Tensor x = Tensor::Dense(arguments.Next());
  const TensorLayer layer = arguments.Layer(2);
  const nb::handle dtype = arguments.Next();
  LeaveLargeBatch(x, layer, dtype);
  const Tensor out = x.Empty(layer.outputs(), dtype);
  const sluice_matrix source = x.Matrix(), target = out.Matrix();
  context.Run({}, [&](sluice::Context& c) { c.Linear(layer.Borrow<Weights>(c), source, target); });
  return out.object();
}

// Takes x, and then the other arguments of TensorLinear for each layer. Returns a list.
inline nb::object TensorLinearGroup(Context& context, Arguments& arguments) {
  const Tensor x = Tensor::Dense(arguments.Next());
  std::vector<TensorLayer> layers;
  std::vector<sluice_matrix> targets;
  nb::list results;
  while (!arguments.empty()) {
    layers.push_back(arguments.Layer(2));
    const nb::handle dtype = arguments.Next();
    LeaveLargeBatch(x, layers.back(), dtype);
    const Tensor out = x.Empty(layers.back().outputs(), dtype);
    targets.push_back(out.Matrix());
    results.append(out.object());
  }
  const sluice_matrix source = x.Matrix();
  context.Run({}, [&](sluice::Context& c) {
    std::vector<Weights> weights;
    std::vector<const Weights*> group;
    weights.reserve(layers.size());
    group.reserve(layers.size());
    for (const TensorLayer& layer : layers) {
      group.push_back(&weights.emplace_back(layer.Borrow<Weights>(c)));
    }
    c.LinearGroup(group.data(), static_cast<int32_t>(group.size()), source, targets.data());
  });
  return results;
}

// The layers and the gating of an FFN, with matrices of that rank: 3 for experts.
struct FfnArguments {
  FfnArguments(Arguments& arguments, size_t rank)
      : first(arguments.Layer(rank)),
        second(arguments.OptionalLayer(rank)),
        down(arguments.Layer(rank)),
        activation(arguments.As<sluice_activation>()),
        gating{arguments.As<float>(), arguments.As<float>()},
        up_first(arguments.As<bool>()),
        split(nb::borrow<nb::str>(arguments.Next()).c_str()) {
    if (split == "alternate" && up_first) throw Unfit();
    if (split == "halves") second = first.SplitOffSecondHalf();
  }

  // Calls run(gate or null, up, down), with Weights or Stacks. It needs no GIL.
  template <class Handle, class Run>
  void Borrow(sluice::Context& c, const Run& run) const {
    const bool interleaved = split == "alternate";
    const auto one = first.Borrow<Handle>(c, interleaved), last = down.Borrow<Handle>(c);
    if (!second) return run(interleaved ? &one : nullptr, one, last);
    const auto other = second->Borrow<Handle>(c);
    run(up_first ? &other : &one, up_first ? one : other, last);
  }

  TensorLayer first;
  std::optional<TensorLayer> second;
  TensorLayer down;
  sluice_activation activation;
  GateOptions gating;
  bool up_first;
  std::string_view split;
};

inline nb::object TensorFfn(Context& context, Arguments& arguments) {
  const Tensor x = Tensor::Dense(arguments.Next());
  const FfnArguments ffn(arguments, 2);
  const nb::handle dtype = arguments.Next();
  LeaveLargeBatch(x, ffn.first, dtype, /*fused=*/true);
  const Tensor out = x.Empty(ffn.down.outputs(), dtype);
  const sluice_matrix source = x.Matrix(), target = out.Matrix();
  context.Run({}, [&](sluice::Context& c) {
    ffn.Borrow<Weights>(c, [&](const Weights* gate, const Weights& up, const Weights& down) {
      c.Ffn(ffn.activation, gate, up, down, source, target, ffn.gating);
    });
  });
  return out.object();
}

// As in transformers, an index equal to the number of experts is skipped.
inline std::vector<int32_t> SlotsOf(nb::handle chosen, int64_t tokens, int64_t count) {
  nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu> indices;
  if (!nb::try_cast(chosen, indices) || static_cast<int64_t>(indices.shape(0)) != tokens) {
    throw Unfit();
  }
  std::vector<int32_t> slots(indices.size());
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const int64_t expert = indices.data()[slot];
    if (expert < 0 || expert > count) {
      throw std::out_of_range("the router chose expert " + std::to_string(expert) + " of " +
                              std::to_string(count));
    }
    slots[slot] = expert == count ? -1 : static_cast<int32_t>(expert);
  }
  return slots;
}

inline nb::object TensorExperts(Context& context, Arguments& arguments) {
  const Tensor x = Tensor::Dense(arguments.Next());
  const nb::handle chosen = arguments.Next(), shares = arguments.Next();
  const FfnArguments ffn(arguments, 3);
  const Tensor out = x.Empty(ffn.down.outputs(), arguments.Next());
  const sluice_matrix source = x.Matrix(), target = out.Matrix();
  if (source.rows == 0) return out.object();
  const std::vector<int32_t> slots = SlotsOf(chosen, source.rows, ffn.down.count());
  const int64_t per_token = static_cast<int64_t>(slots.size()) / source.rows;
  const Tensor factors = Tensor::Floats(shares, source.rows, per_token);
  const sluice_routing routing{per_token, slots.data(),
                               reinterpret_cast<const float*>(factors.data())};
  context.Run({}, [&](sluice::Context& c) {
    ffn.Borrow<Stack>(c, [&](const Stack* gate, const Stack& up, const Stack& down) {
      c.Experts(ffn.activation, gate, up, down, routing, source, target, ffn.gating);
    });
  });
  return out.object();
}

// The sequences of a [batch][head][token][size] tensor, for use without the GIL.
class Sequences {
 public:
  explicit Sequences(nb::handle object) : tensor_(Tensor::Batch(object)) {
    const std::array<int64_t, 4> strides = tensor_.Strides();
    const auto bytes = [&](size_t i) {
      return tensor_.Size(i) > 1 ? strides[i] * tensor_.ElementBytes() : 0;
    };
    first_ = HeadsView(tensor_.data(), tensor_.Size(2), tensor_.Size(1), tensor_.Size(3), bytes(2),
                       bytes(1), tensor_.dtype());
    sequence_bytes_ = bytes(0);
  }

  const Tensor& tensor() const { return tensor_; }

  // A tensor with one sequence serves a whole batch.
  bool Serves(int64_t batch) const { return tensor_.Size(0) == batch || tensor_.Size(0) == 1; }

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

inline nb::object TensorAttention(Context& context, Arguments& arguments) {
  const Sequences q(arguments.Next()), k(arguments.Next()), v(arguments.Next());
  const int64_t batch = q.tensor().Size(0) == 1 ? k.tensor().Size(0) : q.tensor().Size(0);
  const int64_t tokens = q[0].tokens, heads = q[0].heads, size = v[0].size;
  std::optional<Sequences> masks;
  if (const nb::handle mask = arguments.Next(); !mask.is_none()) masks.emplace(mask);
  if (!k.Serves(batch) || !v.Serves(batch) || (masks && !masks->Serves(batch))) throw Unfit();
  std::optional<Tensor> sinks;
  if (const nb::handle logits = arguments.Next(); !logits.is_none()) {
    sinks = Tensor::Floats(logits, 1, heads);
  }
  AttentionOptions options;
  options.causal = arguments.As<bool>();
  options.scale = arguments.As<float>();
  options.softcap = arguments.As<float>();
  if (sinks) options.sinks = reinterpret_cast<const float*>(sinks->data());
  const Tensor out = q.tensor().Empty(nb::make_tuple(batch, tokens, heads, size), arguments.Next());
  context.Run({}, [&](sluice::Context& c) {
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
