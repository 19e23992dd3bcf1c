// A generated call of sluice_attention, and its result in float64. It shares no code with the
// library.
#ifndef SLUICE_TESTS_ATTENTION_PROBLEM_H_
#define SLUICE_TESTS_ATTENTION_PROBLEM_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/layer.h"
#include "tests/support/values.h"

namespace sluice::test {

// docs/numerics.md's bounds on the relative L2 error of each head's output.
inline constexpr double kAttentionBound = 2e-5;
inline constexpr double kFastAttentionBound = 2e-2;

inline constexpr sluice_dtype kCacheDtypes[] = {
    SLUICE_F32,  SLUICE_F16,  SLUICE_BF16, SLUICE_Q8_0,   SLUICE_Q4_0,
    SLUICE_Q5_1, SLUICE_Q5_0, SLUICE_Q4_1, SLUICE_IQ4_NL, SLUICE_F8_E4M3};

struct AttentionShape {
  int64_t queries;
  int64_t tokens;  // in the cache
  int64_t heads = 4;
  int64_t key_heads = 2;
  int64_t size = 32;
  int64_t value_size = size;
};

// A vector for each token and head, each in a row of `values`.
struct HeadValues {
  int64_t RowOf(int64_t token, int64_t head) const {
    return head_major ? head * tokens + token : token * heads + head;
  }
  Row Vector(int64_t token, int64_t head) const { return test::RowOf(values, RowOf(token, head)); }
  std::vector<Row> Head(int64_t head) const {
    std::vector<Row> vectors(tokens);
    for (int64_t token = 0; token < tokens; ++token) vectors[token] = Vector(token, head);
    return vectors;
  }

  // Sets each value to value(token, head, i).
  template <class Value>
  void Fill(const Value& value) {
    for (int64_t token = 0; token < tokens; ++token) {
      for (int64_t head = 0; head < heads; ++head) {
        for (int64_t i = 0; i < values.cols(); ++i) {
          values.Set(RowOf(token, head), i, static_cast<float>(value(token, head, i)));
        }
      }
    }
  }

  // Makes a token's vectors NaN, in any dtype.
  void Poison(int64_t token) {
    for (int64_t head = 0; head < heads; ++head) {
      std::fill_n(values.Row(RowOf(token, head)), values.RowBytes(), uint8_t{0xFF});
    }
  }

  operator sluice_heads() const {  // NOLINT(google-explicit-constructor)
    const sluice_matrix& m = values;
    return HeadsView(m.data, tokens, heads, m.cols, RowOf(1, 0) * m.row_bytes,
                     RowOf(0, 1) * m.row_bytes, m.dtype);
  }

  Values values;
  int64_t tokens;
  int64_t heads;
  bool head_major = false;
};

class AttentionProblem {
 public:
  AttentionProblem(Random& random, const AttentionShape& s, sluice_dtype key_dtype = SLUICE_F32,
                   std::optional<sluice_dtype> value_dtype = {})
      : q{Values::Gaussian(random, SLUICE_F32, s.queries * s.heads, s.size), s.queries, s.heads},
        k{Values::Gaussian(random, key_dtype, s.tokens * s.key_heads, s.size), s.tokens,
          s.key_heads},
        v{Values::Gaussian(random, value_dtype.value_or(key_dtype), s.tokens * s.key_heads,
                           s.value_size),
          s.tokens, s.key_heads} {}

  int64_t KeyCount() const { return keys.empty() ? k.tokens : static_cast<int64_t>(keys.size()); }

  // Sets the mask to value(query, key).
  template <class Value>
  void SetMask(const Value& value, sluice_dtype dtype = SLUICE_F16) {
    Values& values = mask.emplace(dtype, q.tokens, KeyCount(), 3);
    for (int64_t query = 0; query < q.tokens; ++query) {
      for (int64_t key = 0; key < KeyCount(); ++key) values.Set(query, key, value(query, key));
    }
  }

  AttentionOptions Options() const {
    const auto pointer = [](const auto& list) { return list.empty() ? nullptr : list.data(); };
    return {scale,
            softcap,
            causal,
            precision,
            pointer(begin),
            pointer(end),
            mask ? &static_cast<const sluice_matrix&>(*mask) : nullptr,
            pointer(slopes),
            pointer(sinks),
            pointer(keys),
            static_cast<int64_t>(keys.size())};
  }

  HeadValues NewOutput(sluice_dtype dtype = SLUICE_F32) const {
    return {Values(dtype, q.tokens * q.heads, v.values.cols(), 1), q.tokens, q.heads, q.head_major};
  }

  HeadValues Run(Context& context, sluice_dtype dtype = SLUICE_F32) const {
    HeadValues out = NewOutput(dtype);
    context.Attention(q, k, v, out, Options());
    return out;
  }

  bool Sees(int64_t query, int64_t key) const {
    return (!causal || key <= query + KeyCount() - q.tokens) &&
           (begin.empty() || key >= begin[query]) && (end.empty() || key < end[query]) &&
           (keys.empty() || keys[key] >= 0) && (!mask || mask->Get(query, key) != -INFINITY);
  }

  Row Exact(int64_t query, int64_t head) const {
    const int64_t key_head = head / (q.heads / k.heads);
    return Exact(query, head, k.Head(key_head), v.Head(key_head));
  }

  // The largest error of any head's output. Where that should be zeros, any other is infinite.
  // Only every `stride`th query, counted from the last, is checked.
  double Error(const HeadValues& out, int64_t stride = 1) const {
    double worst = 0;
    const int64_t group = q.heads / k.heads;
    for (int64_t key_head = 0; key_head < k.heads; ++key_head) {
      const std::vector<Row> ks = k.Head(key_head), vs = v.Head(key_head);
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        for (int64_t query = q.tokens - 1; query >= 0; query -= stride) {
          const Row exact = Exact(query, head, ks, vs);
          const Row actual = out.Vector(query, head);
          if (actual != exact) worst = std::max(worst, Distance(actual, exact));
        }
      }
    }
    return worst;
  }

  HeadValues q;
  HeadValues k;
  HeadValues v;
  float scale = 0;
  float softcap = 0;
  bool causal = false;
  sluice_precision precision = SLUICE_PRECISION_FULL;
  std::vector<int32_t> begin, end, keys;
  std::vector<float> slopes, sinks;
  std::optional<Values> mask;

 private:
  Row Exact(int64_t query, int64_t head, const std::vector<Row>& ks,
            const std::vector<Row>& vs) const {
    const Row x = q.Vector(query, head);
    const double factor = scale != 0 ? scale : 1 / std::sqrt(std::max<double>(x.size(), 1));
    std::vector<std::pair<double, const Row*>> seen;
    double top = sinks.empty() ? -INFINITY : sinks[head];
    for (int64_t key = 0; key < KeyCount(); ++key) {
      if (!Sees(query, key)) continue;
      const int64_t token = keys.empty() ? key : keys[key];
      const double *a = x.data(), *b = ks[token].data();
      double z = 0;
      for (size_t i = 0, size = x.size(); i < size; ++i) z += a[i] * b[i];
      z *= factor;
      if (softcap != 0) z = softcap * std::tanh(z / softcap);
      if (mask) z += (slopes.empty() ? 1.0 : slopes[head]) * mask->Get(query, key);
      seen.emplace_back(z, &vs[token]);
      top = std::max(top, z);
    }
    Row out(v.values.cols());
    double sum = sinks.empty() ? 0 : std::exp(sinks[head] - top);
    for (const auto& [z, value] : seen) sum += std::exp(z - top);
    for (const auto& [z, value] : seen) {
      const double p = std::exp(z - top) / sum, *from = value->data();
      double* to = out.data();
      for (size_t i = 0, size = out.size(); i < size; ++i) to[i] += p * from[i];
    }
    return out;
  }
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_ATTENTION_PROBLEM_H_
