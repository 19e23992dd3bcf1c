#include "tests/fuzz/calls.h"

#include <cmath>
#include <string>
#include <vector>

#include "backend/activation_list.h"
#include "tests/attention_problem.h"
#include "tests/fuzz/call.h"
#include "tests/support/exact.h"

namespace sluice::test {

sluice_status Call::Make() {
  const std::vector<std::string> names = Backends();
  const std::string& name = names[Below(names.size())];
  on_gpu_ = name.rfind("cuda", 0) == 0;
  context_ = Context(name, static_cast<int32_t>(1 + Below(3)));
  f_ = static_cast<sluice_activation>(Below(kActivationCount));
  rows_ = Size(Below(16) == 1 ? 300 : 40);
  fault_ = Below(3) == 1 ? Below(256) : kNoFault;
  const size_t kind = Below(18);
  if (kind == 6) return Attention();
  if (kind == 7) return Group();
  if (kind == 8) return Slice();
  if (kind == 9) return Experts();
  if (kind == 10) return Heads();
  if (kind == 11) return StackedExperts();
  if (kind == 12) return Norm();
  if (kind == 13) return Arithmetic();
  if (kind == 14) return Rope();
  if (kind == 15) return Route();
  if (kind == 16) return Table();
  if (kind == 17) return Recurrent();
  return kind < 2 ? Elementwise(kind == 1) : kind == 2 ? Softmax() : Layers(kind - 3);
}

void Call::Spoil(std::initializer_list<sluice_matrix*> matrices) {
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

void Call::SpoilHeads(std::initializer_list<sluice_heads*> views) {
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

sluice_status Call::Judge(sluice_status status, const Values& out, double bound,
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

sluice_status Call::Elementwise(bool gated) {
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

sluice_status Call::Softmax() {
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

sluice_status Call::Attention() {
  UseCpu();
  const sluice_dtype key_type = kCacheDtypes[Below(std::size(kCacheDtypes))],
                     value_type = kCacheDtypes[Below(std::size(kCacheDtypes))];
  const auto size = [&](sluice_dtype dtype) {
    return FindBlockFormat(dtype) ? 32 * Size(3) : Size(70);
  };
  const int64_t key_heads = 1 + Size(2), heads = key_heads * (1 + Size(4));
  AttentionProblem p(
      random_,
      {rows_, Size(Below(8) == 1 ? 900 : 130), heads, key_heads, size(key_type), size(value_type)},
      key_type, value_type);
  p.q.head_major = Below(2) != 0;
  p.k.head_major = Below(2) != 0;
  p.v.head_major = Below(2) != 0;
  p.precision = static_cast<sluice_precision>(Below(2));
  p.causal = Below(3) == 1;
  p.softcap = Below(3) == 1 ? 2 : 0;
  const auto fill = [&](auto& list, int64_t count, int64_t least, int64_t limit) {
    if (Below(3) != 1) return;
    while (count-- > 0) list.push_back(least + static_cast<int64_t>(random_.Below(limit - least)));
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
  const sluice_status status = NowOrReplayed([&] {
    const sluice_attention_options* list = &options;
    return Below(2) == 0 ? sluice_attention(context_.get(), &options, &q, &k, &v, &result)
                         : sluice_attention_group(context_.get(), 1, &list, &q, &k, &v, &result);
  });
  slack_ = 0.1;
  const double bound = p.precision == SLUICE_PRECISION_FAST ? kFastAttentionBound : kAttentionBound;
  rows_ = out.values.rows();
  return Judge(status, out.values, bound, [&](int64_t row) {
    return out.head_major ? p.Exact(row % out.tokens, row / out.tokens)
                          : p.Exact(row / heads, row % heads);
  });
}

sluice_status MakeCall(const uint8_t* bytes, size_t size) { return Call(bytes, size).Make(); }

}  // namespace sluice::test
