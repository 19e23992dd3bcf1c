#include "tests/fuzz/calls.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "backend/activation_list.h"
#include "tests/attention_problem.h"
#include "tests/mixture.h"
#include "tests/support/exact.h"
#include "tests/support/layer.h"

namespace sluice::test {
namespace {

void Require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error(promise + "; last error: " + sluice_last_error());
}

class Call {
 public:
  Call(const uint8_t* bytes, size_t size) : next_(bytes), end_(bytes + size) {}

  sluice_status Make() {
    const std::vector<std::string> names = Backends();
    const std::string& name = names[Below(names.size())];
    on_gpu_ = name.rfind("cuda", 0) == 0;
    context_ = Context(name, static_cast<int32_t>(1 + Below(3)));
    f_ = static_cast<sluice_activation>(Below(kActivationCount));
    rows_ = Size(Below(16) == 1 ? 300 : 40);
    fault_ = Below(3) == 1 ? Below(256) : kNoFault;
    const size_t kind = Below(10);
    if (kind == 6) return Attention();
    if (kind == 7) return Group();
    if (kind == 8) return Slice();
    if (kind == 9) return Experts();
    return kind < 2 ? Elementwise(kind == 1) : kind == 2 ? Softmax() : Layers(kind - 3);
  }

 private:
  static constexpr size_t kNoFault = 256;

  size_t Below(size_t limit) { return (next_ == end_ ? 0 : *next_++) % limit; }
  int64_t Size(size_t most) {
    return static_cast<int64_t>((Below(256) * 256 + Below(256)) % (most + 1));
  }
  sluice_dtype FloatType() { return kFloatDtypes[Below(3)]; }
  Values Input(sluice_dtype dtype, int64_t cols) {
    return Values::Gaussian(random_, dtype, rows_, cols, 1, Size(3));
  }

  // Makes one of a call's matrices invalid, if this call is to be.
  void Spoil(std::initializer_list<sluice_matrix*> matrices) {
    if (fault_ == kNoFault) return;
    sluice_matrix& m = **(matrices.begin() + Below(matrices.size()));
    const bool empty = m.rows == 0 || m.cols == 0;
    const int64_t huge = INT64_MAX >> Below(2);
    // clang-format off
    switch (fault_ % (empty ? 8 : 12)) {
      case 0: m.rows = -1 - Size(1000); break;
      case 1: m.cols = INT64_MIN + Size(1000); break;
      case 2: m.rows += 1 + Size(1000); break;
      case 3: m.cols = huge; break;
      case 4: m.row_bytes = -1 - Size(1000); break;
      case 5: m.dtype = static_cast<sluice_dtype>(2 + Below(28)); break;
      case 6: m.dtype = static_cast<sluice_dtype>(Below(2) == 0 ? -1 - Size(1000) : 31 + Size(1000)); break;
      case 7: m.memory = static_cast<sluice_memory>(1 + Below(3)); break;
      case 8: m.data = nullptr; break;
      case 9: m.data = static_cast<char*>(m.data) + 1; break;
      case 10: m.row_bytes += 1; break;
      default: m.rows = huge; m.row_bytes = huge - 3; break;
    }
    // clang-format on
  }

  // The error of a row is measured against its length too, as few values can cancel.
  sluice_status Judge(sluice_status status, const Values& out, double bound,
                      const std::function<Row(int64_t row)>& exact) const {
    if (fault_ != kNoFault) {
      Require(status == SLUICE_INVALID_ARGUMENT || status == SLUICE_UNSUPPORTED, "it is refused");
      Require(out.Untouched(), "a refused call writes nothing");
      return status;
    }
    Require(status == SLUICE_OK, "a valid call succeeds");
    Require(out.PaddingUntouched(), "padding is left alone");
    if (out.dtype() != SLUICE_F32) bound += out.dtype() == SLUICE_F16 ? 0x1p-11 : 0x1p-8;
    for (int64_t row = rows_ - 1; row >= 0 && out.cols() > 0; row -= 1 + rows_ / 4) {
      Row actual = RowOf(out, row), expected = exact(row);
      actual.push_back(slack_ * std::sqrt(out.cols()));
      expected.push_back(actual.back());
      Require(Distance(actual, expected) <= bound, "row " + std::to_string(row) + " is accurate");
    }
    return status;
  }

  bool Approximate() const { return f_ == SLUICE_FAST_GELU || f_ == SLUICE_FAST_GELU_CDF; }

  sluice_status Elementwise(bool gated) {
    const Values x = Input(FloatType(), Size(1200));
    const Values up = Input(x.dtype(), x.cols());
    const Values out(x.dtype(), rows_, x.cols(), Size(3));
    sluice_matrix a = x, b = up, c = out;
    gated ? Spoil({&a, &b, &c}) : Spoil({&a, &c});
    const sluice_status status = gated ? sluice_gate(context_.get(), f_, nullptr, &a, &b, &c)
                                       : sluice_activate(context_.get(), f_, &a, &c);
    return Judge(status, out, Approximate() ? 1e-3 : 1e-5, [&](int64_t row) {
      Row values = RowOf(x, row);
      for (int64_t i = 0; i < x.cols(); ++i)
        values[i] = Exact(f_, values[i]) * (gated ? up.Get(row, i) : 1);
      return values;
    });
  }

  sluice_status Softmax() {
    const Values x = Input(FloatType(), Size(1200));
    const Values out(x.dtype(), rows_, x.cols(), Size(3));
    std::vector<int32_t> ends(rows_);
    for (int32_t& end : ends) end = static_cast<int32_t>(random_.Below(x.cols() + 20)) - 10;
    const sluice_softmax_options options{sizeof(options), 0.5f, 0, nullptr, ends.data()};
    sluice_matrix a = x, c = out;
    Spoil({&a, &c});
    slack_ = 1e-3;
    return Judge(sluice_softmax(context_.get(), &options, &a, &c), out, 5e-5, [&](int64_t row) {
      Row values = RowOf(x, row);
      double sum = 0;
      for (int i = 0; i < x.cols(); ++i)
        sum += values[i] = i < ends[row] ? std::exp(values[i] / 2) : 0;
      for (double& value : values) value = sum == 0 ? 0 : value / sum;
      return values;
    });
  }

  // As Spoil.
  void SpoilHeads(std::initializer_list<sluice_heads*> views) {
    if (fault_ == kNoFault) return;
    sluice_heads& h = **(views.begin() + Below(views.size()));
    const bool empty = h.tokens == 0 || h.size == 0;
    // clang-format off
    switch (fault_ % (empty ? 6 : 10)) {
      case 0: h.tokens = -1 - Size(1000); break;
      case 1: h.heads += 1 + Size(1000); break;
      case 2: h.size = INT64_MAX >> Below(2); break;
      case 3: h.token_bytes = -1 - Size(1000); break;
      case 4: h.dtype = static_cast<sluice_dtype>(9 + Below(21)); break;
      case 5: h.memory = static_cast<sluice_memory>(1 + Below(3)); break;
      case 6: h.data = nullptr; break;
      case 7: h.data = static_cast<char*>(h.data) + 1; break;
      case 8: h.head_bytes += 1; break;
      default: h.tokens = INT64_MAX >> Below(2); break;
    }
    // clang-format on
  }

  sluice_status Attention() {
    UseCpu();
    const sluice_dtype key_type = kCacheDtypes[Below(5)], value_type = kCacheDtypes[Below(5)];
    const auto size = [&](sluice_dtype dtype) {
      return FindBlockFormat(dtype) ? 32 * Size(3) : Size(70);
    };
    const int64_t key_heads = 1 + Size(2), heads = key_heads * (1 + Size(4));
    AttentionProblem p(random_,
                       {rows_, Size(Below(8) == 1 ? 900 : 130), heads, key_heads, size(key_type),
                        size(value_type)},
                       key_type, value_type);
    p.q.head_major = Below(2) != 0;
    p.k.head_major = Below(2) != 0;
    p.v.head_major = Below(2) != 0;
    p.precision = static_cast<sluice_precision>(Below(2));
    p.causal = Below(3) == 1;
    p.softcap = Below(3) == 1 ? 2 : 0;
    const auto fill = [&](auto& list, int64_t count, int64_t least, int64_t limit) {
      if (Below(3) != 1) return;
      while (count-- > 0)
        list.push_back(least + static_cast<int64_t>(random_.Below(limit - least)));
    };
    fill(p.keys, Size(200), -3, p.k.tokens);
    fill(p.begin, rows_, -9, p.KeyCount() / 2);
    fill(p.end, rows_, -1, p.KeyCount() + 9);
    fill(p.slopes, heads, -1, 3);
    fill(p.sinks, heads, -3, 4);
    if (Below(2) == 1) {
      const int64_t run = 1 + Size(120);
      p.SetMask(
          [&](int64_t query, int64_t key) {
            return (query + key) / run % 3 == 0 ? -INFINITY : run % 2 == 0 ? 0 : random_.Gaussian();
          },
          FloatType());
    }
    const HeadValues out = p.NewOutput(FloatType());
    const AttentionOptions o = p.Options();
    const sluice_attention_options options{sizeof(options), o.scale, o.softcap, o.causal,
                                           o.precision,     o.begin, o.end,     o.mask,
                                           o.slopes,        o.sinks, o.keys,    o.key_count};
    sluice_heads q = p.q, k = p.k, v = p.v, result = out;
    SpoilHeads({&q, &k, &v, &result});
    const sluice_status status = sluice_attention(context_.get(), &options, &q, &k, &v, &result);
    slack_ = 0.1;
    const double bound =
        p.precision == SLUICE_PRECISION_FAST ? kFastAttentionBound : kAttentionBound;
    rows_ = out.values.rows();
    return Judge(status, out.values, bound, [&](int64_t row) {
      return out.head_major ? p.Exact(row % out.tokens, row / out.tokens)
                            : p.Exact(row / heads, row % heads);
    });
  }

  using Loaded = LoadedLayer;

  // In any format that suits its inputs.
  Loaded Load(int64_t outputs, int64_t inputs, double& bound) {
    const BlockFormat& format = kBlockFormats[Below(std::size(kBlockFormats))];
    const bool blocks = Below(4) != 0 && inputs % format.values == 0;
    const sluice_dtype dtype = blocks ? format.dtype : FloatType();
    const auto storage = static_cast<sluice_storage>(Below(on_gpu_ ? 1 : 2));
    const auto precision = static_cast<sluice_precision>(Below(2));
    if (precision == SLUICE_PRECISION_FAST && dtype != SLUICE_F32) {
      bound = std::max(bound, blocks ? kInt8LayerBound : kFastLayerBound);
    }
    const bool biased = Below(2) != 0;
    Layer layer(random_, dtype, outputs, inputs, biased, Size(3));
    Weights weights = layer.Load(context_, storage, precision);

    const Values copy(dtype, outputs, inputs);
    weights.Read(copy);
    for (int64_t row = 0; row < outputs && inputs != 0; ++row) {
      Require(std::memcmp(copy.Row(row), layer.matrix.Row(row), copy.RowBytes()) == 0,
              "weights read back");
    }
    return {std::move(layer), std::move(weights)};
  }

  int64_t Inputs() {
    constexpr int64_t kSteps[] = {1, 32, 256};
    const int64_t step = kSteps[Below(3)];
    return step * Size(520 / step);
  }

  // A linear layer (0), or an FFN without (1) or with (2) a gate.
  sluice_status Layers(size_t kind) {
    const Values x = Input(FloatType(), Inputs());
    const int64_t hidden = kind == 0 ? x.cols() : Inputs();
    const sluice_dtype out_type = FloatType();
    const int64_t outputs = Size(100);
    const Values out(out_type, rows_, outputs, Size(3));
    double bound = Approximate() ? 2e-3 : kLayerBound;
    const Loaded down = Load(outputs, hidden, bound);
    const Loaded up = Load(kind >= 1 ? hidden : 0, x.cols(), bound);
    const Loaded gate = Load(kind == 2 ? hidden : 0, x.cols(), bound);
    sluice_matrix a = x, c = out;
    Spoil({&a, &c});
    const sluice_status status =
        kind == 0
            ? sluice_linear(context_.get(), down.weights.get(), &a, &c)
            : sluice_ffn(context_.get(), f_, nullptr, kind == 2 ? gate.weights.get() : nullptr,
                         up.weights.get(), down.weights.get(), &a, &c);
    slack_ = 4;
    return Judge(status, out, bound, [&](int64_t row) {
      if (kind == 0) return down.layer(RowOf(x, row));
      return ExactFfn([&](double v) { return Exact(f_, v); }, kind == 2 ? &gate.layer : nullptr,
                      up.layer, down.layer, RowOf(x, row));
    });
  }

  // For what CUDA does not have.
  void UseCpu() {
    if (std::exchange(on_gpu_, false)) context_ = Context("cpu", 2);
  }

  sluice_status Group() {
    const Values x = Input(FloatType(), Inputs());
    const size_t count = 1 + Below(3);
    std::vector<Loaded> layers;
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
      Judge(status, outs[i], bounds[i],
            [&](int64_t row) { return layers[i].layer(RowOf(x, row)); });
    }
    return status;
  }

  sluice_status Slice() {
    UseCpu();
    const Values x = Input(FloatType(), Inputs());
    const int64_t first = 32 * Size(2), outputs = Size(70), rest = Size(20);
    const Values out(FloatType(), rows_, outputs, Size(3));
    double bound = kLayerBound;
    Loaded whole = Load(first + outputs + rest, x.cols(), bound);
    const float* bias = nullptr;
    if (Below(2) != 0) {
      whole.layer.bias.resize(first + outputs + rest);
      for (float& value : whole.layer.bias) value = random_.Gaussian();
      bias = whole.layer.bias.data() + first;
    }
    int64_t range[] = {first, outputs};
    if (fault_ != kNoFault) {
      int64_t& spoiled = range[fault_ % 2];
      spoiled = fault_ % 3 == 0   ? -1 - Size(1000)
                : fault_ % 3 == 1 ? spoiled + rest + 1
                                  : INT64_MAX;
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

  sluice_status Experts() {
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
      Loaded gate = Load(gated ? hidden : 0, x.cols(), bound);
      Loaded up = Load(hidden, x.cols(), bound);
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

  const uint8_t* next_;
  const uint8_t* end_;
  Random random_{Below(256)};
  Context context_{"cpu", 1};
  bool on_gpu_ = false;
  sluice_activation f_ = 0;
  int64_t rows_ = 0;
  size_t fault_ = kNoFault;
  double slack_ = 1;
};

}  // namespace

sluice_status MakeCall(const uint8_t* bytes, size_t size) { return Call(bytes, size).Make(); }

}  // namespace sluice::test
