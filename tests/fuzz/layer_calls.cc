// The calls that take weights.

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>
#include <vector>

#include "tests/attention_problem.h"
#include "tests/fuzz/call.h"
#include "tests/support/exact.h"

namespace sluice::test {

ExpertSet::Form Call::AnyForm(int64_t inputs, double& bound) {
  const BlockFormat& format = kBlockFormats[Below(std::size(kBlockFormats))];
  const bool blocks = Below(4) != 0 && inputs % format.values == 0;
  const sluice_dtype dtype = blocks ? format.dtype : FloatType();
  const auto storage = static_cast<sluice_storage>(Below(on_gpu_ ? 1 : 2));
  const auto precision = static_cast<sluice_precision>(Below(2));
  if (precision == SLUICE_PRECISION_FAST && dtype != SLUICE_F32) {
    bound = std::max(bound, blocks ? kInt8LayerBound : kFastLayerBound);
  }
  return {dtype, storage, precision};
}

LoadedLayer Call::Load(int64_t outputs, int64_t inputs, double& bound) {
  const auto [dtype, storage, precision] = AnyForm(inputs, bound);
  const bool biased = Below(2) != 0;
  const bool transposed = !on_gpu_ && FindBlockFormat(dtype) == nullptr && Below(2) != 0;
  Layer layer(random_, dtype, outputs, inputs, biased, Size(3));
  if (transposed) layer.Transpose(Size(3));
  Weights weights = layer.Load(context_, storage, precision);

  const Values copy(dtype, layer.stored().rows(), layer.stored().cols());
  weights.Read(copy);
  Require(SameBytes(copy, layer.stored()), "weights read back");
  return {std::move(layer), std::move(weights)};
}

LoadedStack Call::LoadStack(int32_t count, int64_t outputs, int64_t inputs, double& bound,
                            bool interleaved) {
  const auto [dtype, storage, precision] = AnyForm(inputs, bound);
  const bool biased = Below(2) != 0;
  const bool transposed = FindBlockFormat(dtype) == nullptr && Below(2) != 0;
  LayerStack layers(random_, dtype, count, outputs, inputs, biased, {transposed, interleaved},
                    Size(3));
  Stack stack = layers.Load(context_, storage, precision);

  const Values& last = layers.layers.back().stored();
  const Values copy(dtype, last.rows(), last.cols());
  stack.Read(count - 1, copy);
  Require(SameBytes(copy, last), "a stack reads back");
  return {std::move(layers), std::move(stack)};
}

int64_t Call::Inputs() {
  constexpr int64_t kSteps[] = {1, 32, 256};
  const int64_t step = kSteps[Below(3)];
  return step * Size(520 / step);
}

sluice_status Call::Layers(size_t kind) {
  const Values x = Input(FloatType(), Inputs());
  const int64_t hidden = kind == 0 ? x.cols() : Inputs();
  const sluice_dtype out_type = FloatType();
  const int64_t outputs = Size(100);
  const Values out(out_type, rows_, outputs, Size(3));
  double bound = Approximate() ? 2e-3 : kLayerBound;
  const LoadedLayer down = Load(outputs, hidden, bound);
  const LoadedLayer up = Load(kind >= 1 ? hidden : 0, x.cols(), bound);
  const LoadedLayer gate = Load(kind == 2 ? hidden : 0, x.cols(), bound);
  sluice_matrix a = x, c = out;
  Spoil({&a, &c});
  const sluice_status status =
      kind == 0 ? sluice_linear(context_.get(), down.weights.get(), &a, &c)
                : sluice_ffn(context_.get(), f_, nullptr, kind == 2 ? gate.weights.get() : nullptr,
                             up.weights.get(), down.weights.get(), &a, &c);
  slack_ = 4;
  return Judge(status, out, bound, [&](int64_t row) {
    if (kind == 0) return down.layer(RowOf(x, row));
    return ExactFfn([&](double v) { return Exact(f_, v); }, kind == 2 ? &gate.layer : nullptr,
                    up.layer, down.layer, RowOf(x, row));
  });
}

sluice_status Call::Group() {
  const Values x = Input(FloatType(), Inputs());
  const size_t count = 1 + Below(3);
  std::vector<LoadedLayer> layers;
  std::vector<Values> outs;
  std::vector<double> bounds(count, kLayerBound);
  std::vector<const sluice_weights*> handles;
  for (double& bound : bounds) {
    const int64_t outputs = Size(70);
    outs.emplace_back(FloatType(), rows_, outputs, Below(4));
    layers.push_back(Load(outputs, x.cols(), bound));
    handles.push_back(layers.back().weights.get());
  }
  sluice_matrix a = x;
  std::vector<sluice_matrix> views(outs.begin(), outs.end());
  Spoil({&a, &views[Below(count)]});
  const sluice_status status = sluice_linear_group(context_.get(), handles.data(),
                                                   static_cast<int32_t>(count), &a, views.data());
  slack_ = 4;
  for (size_t i = 0; i < count; ++i) {
    Judge(status, outs[i], bounds[i], [&](int64_t row) { return layers[i].layer(RowOf(x, row)); });
  }
  return status;
}

sluice_status Call::Slice() {
  UseCpu();
  const Values x = Input(FloatType(), Inputs());
  const int64_t first = 32 * Size(2), outputs = Size(70), rest = Size(20);
  const Values out(FloatType(), rows_, outputs, Size(3));
  double bound = kLayerBound;
  LoadedLayer whole = Load(first + outputs + rest, x.cols(), bound);
  const float* bias = nullptr;
  if (Below(2) != 0) {
    whole.layer.bias.resize(first + outputs + rest);
    for (float& value : whole.layer.bias) value = random_.Gaussian();
    bias = whole.layer.bias.data() + first;
  }
  int64_t range[] = {first, outputs};
  if (fault_ != kNoFault) {
    int64_t& spoiled = range[fault_ % 2];
    spoiled = fault_ % 3 == 0 ? -1 - Size(1000) : fault_ % 3 == 1 ? spoiled + rest + 1 : INT64_MAX;
  }
  sluice_weights* slice = nullptr;
  sluice_status status =
      sluice_weights_slice(whole.weights.get(), range[0], range[1], bias, &slice);
  const sluice_matrix a = x, c = out;
  if (status == SLUICE_OK) status = sluice_linear(context_.get(), slice, &a, &c);
  sluice_weights_destroy(slice);
  slack_ = 4;
  return Judge(status, out, bound, [&](int64_t row) {
    const Row all = whole.layer(RowOf(x, row));
    return Row(all.begin() + first, all.begin() + first + outputs);
  });
}

sluice_status Call::Experts() {
  UseCpu();
  const Values x = Input(FloatType(), Inputs());
  const int64_t outputs = Size(100), per_token = Size(3);
  const Values out(FloatType(), rows_, outputs, Size(3));
  double bound = Approximate() ? 2e-3 : kLayerBound;
  ExpertSet experts(x.cols(), outputs);
  experts.f = f_;
  for (size_t left = 1 + Below(3); left > 0; --left) {
    const int64_t hidden = Below(2) == 0 ? Size(40) : 32 * Size(2);
    const bool gated = Below(4) != 0;
    LoadedLayer gate = Load(gated ? hidden : 0, x.cols(), bound);
    LoadedLayer up = Load(hidden, x.cols(), bound);
    experts.Add(std::move(gate), std::move(up), Load(outputs, hidden, bound), gated);
  }
  const auto count = static_cast<int32_t>(experts.table.size());
  Choices choices = Choices::Any(random_, rows_, per_token, count);
  if (random_.Below(4) == 0) choices.weights.clear();
  sluice_matrix a = x, c = out;
  if (fault_ != kNoFault && fault_ % 5 == 0 && !choices.experts.empty()) {
    choices.experts[random_.Below(choices.experts.size())] = fault_ % 2 == 0 ? count : -2;
  } else {
    Spoil({&a, &c});
  }
  const sluice_routing routing = choices.From();
  const sluice_status status =
      sluice_experts(context_.get(), f_, nullptr, experts.table.data(), count, &routing, &a, &c);
  slack_ = 4;
  return Judge(status, out, bound,
               [&](int64_t row) { return experts.InFloat64(choices, row, RowOf(x, row)); });
}

sluice_status Call::Heads() {
  UseCpu();
  const auto count = static_cast<int32_t>(1 + Below(4));
  const int64_t tokens = rows_ % 50, heads = count * (1 + Size(2)), inputs = Inputs(),
                outputs = Size(70);
  rows_ = tokens * heads;
  const HeadValues x{Input(FloatType(), inputs), tokens, heads, Below(2) != 0};
  const sluice_dtype out_type = FloatType();
  const HeadValues out{Values(out_type, rows_, outputs, Size(3)), tokens, heads, false};
  double bound = kLayerBound;
  const LoadedStack loaded = LoadStack(count, outputs, inputs, bound);
  sluice_heads a = x, c = out;
  SpoilHeads({&a, &c});
  slack_ = 4;
  return Judge(sluice_stack_linear(context_.get(), loaded.stack.get(), &a, &c), out.values, bound,
               [&](int64_t row) {
                 const int64_t head = row % heads;
                 return loaded.source.layers[head / (heads / count)](x.Vector(row / heads, head));
               });
}

sluice_status Call::StackedExperts() {
  UseCpu();
  enum Gate : uint8_t { kNone, kApart, kInterleaved };
  const auto kind = static_cast<Gate>(Below(3));
  const auto count = static_cast<int32_t>(1 + Below(3));
  const Values x = Input(FloatType(), Inputs());
  const int64_t outputs = Size(100), per_token = Size(3),
                hidden = Below(2) == 0 ? Size(40) : 32 * Size(2);
  const Values out(FloatType(), rows_, outputs, Size(3));
  double bound = Approximate() ? 2e-3 : kLayerBound;
  const LoadedStack gate = LoadStack(count, kind == kApart ? hidden : 0, x.cols(), bound);
  const LoadedStack up = LoadStack(count, kind == kInterleaved ? 2 * hidden : hidden, x.cols(),
                                   bound, kind == kInterleaved);
  const LoadedStack down = LoadStack(count, outputs, hidden, bound);
  const Choices choices = Choices::Any(random_, rows_, per_token, count);
  const sluice_routing routing = choices.From();
  sluice_matrix a = x, c = out;
  Spoil({&a, &c});
  const sluice_stack* const gates[] = {nullptr, gate.stack.get(), up.stack.get()};
  const sluice_status status = sluice_stack_experts(
      context_.get(), f_, nullptr, gates[kind], up.stack.get(), down.stack.get(), &routing, &a, &c);
  slack_ = 4;
  return Judge(status, out, bound, [&](int64_t row) {
    const Function f = [&](double v) { return Exact(f_, v); };
    return choices.Mix(row, outputs, [&](int32_t i) {
      const Layer &ups = up.source.layers[i], &downs = down.source.layers[i];
      if (kind != kInterleaved) {
        return ExactFfn(f, kind == kApart ? &gate.source.layers[i] : nullptr, ups, downs,
                        RowOf(x, row));
      }
      const Layer evens = ups.EveryOther(0);
      return ExactFfn(f, &evens, ups.EveryOther(1), downs, RowOf(x, row));
    });
  });
}

}  // namespace sluice::test
