// The entry points of attention.

#include "backend/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/heads.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

void CheckEqual(const char* field, const char* a, size_t in_a, const char* b, size_t in_b) {
  if (in_a != in_b) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s and %s must agree in %s, but have %zu and %zu", a, b, field,
         in_a, in_b);
  }
}

void CheckShapes(const Heads& q, const Heads& k, const Heads& v, const Heads& out) {
  CheckEqual("size", "q", q.size, "k", k.size);
  CheckEqual("tokens", "k", k.tokens, "v", v.tokens);
  CheckEqual("heads", "k", k.heads, "v", v.heads);
  CheckEqual("tokens", "q", q.tokens, "out", out.tokens);
  CheckEqual("heads", "q", q.heads, "out", out.heads);
  CheckEqual("size", "v", v.size, "out", out.size);
  if (q.heads != 0 && (k.heads == 0 || q.heads % k.heads != 0)) {
    Fail(SLUICE_INVALID_ARGUMENT, "q has %zu heads, which is not a multiple of k's %zu", q.heads,
         k.heads);
  }
}

void CheckOutIsApart(const HeadsArgument& q, const HeadsArgument& k, const HeadsArgument& v,
                     const HeadsArgument& out) {
  CheckWritable(out);
  const bool exactly_q = out.data == q.data && out.dtype == q.dtype && out.size == q.size &&
                         out.token_bytes == q.token_bytes && out.head_bytes == q.head_bytes;
  if (!exactly_q && Overlap(q, out)) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "out partly overlaps q; it must be exactly q, or share no byte with it");
  }
  for (const HeadsArgument* cache : {&k, &v}) {
    if (Overlap(*cache, out)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps %s", cache->name);
  }
}

Matrix CheckMask(const sluice_matrix* given, const HeadsArgument& q, size_t key_count,
                 const Heads& out) {
  if (given == nullptr) return {};
  const Argument mask = CheckMatrix("mask", given);
  if (mask.rows != q.tokens || mask.cols != key_count) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "mask has shape %zu x %zu, but there are %zu queries and %zu keys", mask.rows, mask.cols,
         q.tokens, key_count);
  }
  CheckSameMemory(q.First(), mask);
  if (Overlap(out, mask)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps mask");
  return mask;
}

Attention CheckSequence(sluice_context& context, const sluice_attention_options* given,
                        const sluice_heads* given_q, const sluice_heads* given_k,
                        const sluice_heads* given_v, const sluice_heads* given_out) {
  const sluice_attention_options options = ReadOptions(given);
  const HeadsArgument q = CheckHeads("q", given_q, Role::kValues);
  const HeadsArgument k = CheckHeads("k", given_k, Role::kCache);
  const HeadsArgument v = CheckHeads("v", given_v, Role::kCache);
  const HeadsArgument out = CheckHeads("out", given_out, Role::kValues);
  CheckShapes(q, k, v, out);
  const Argument first[] = {q.First(), k.First(), v.First(), out.First()};
  for (const Argument& other : first) CheckSameMemory(first[0], other);
  CheckOutIsApart(q, k, v, out);

  const size_t key_count = options.keys != nullptr ? options.key_count : k.tokens;
  CheckArray("begin", options.begin, q.tokens, out);
  CheckArray("end", options.end, q.tokens, out);
  CheckArray("slopes", options.slopes, q.heads, out);
  CheckArray("sinks", options.sinks, q.heads, out);
  CheckArray("keys", options.keys, key_count, out);
  const Matrix mask = CheckMask(options.mask, q, key_count, out);
  context.BackendFor({&first[0], &first[1], &first[2], &first[3]});
  context.CpuFor("attention", first[0]);

  const auto usual_scale = static_cast<float>(1 / std::sqrt(std::max<double>(q.size, 1)));
  Attention a{};
  a.q = q;
  a.k = k;
  a.v = v;
  a.out = out;
  a.scale = options.scale != 0 ? options.scale : usual_scale;
  a.softcap = options.softcap;
  a.causal = options.causal != 0;
  a.precision = options.precision;
  a.begin = options.begin;
  a.end = options.end;
  a.mask = mask;
  a.slopes = options.slopes;
  a.sinks = options.sinks;
  a.keys = options.keys;
  a.key_count = key_count;
  // The stage checks the keys too, but does not see these cases.
  if ((out.Empty() || k.tokens == 0) && !context.IsRecording()) a.CheckKeys();
  if (k.tokens == 0) a.key_count = 0;
  return a;
}

// Whether `out` has a byte in common with anything of that sequence.
bool Touches(const Heads& out, const Attention& a) {
  const auto array = [&](const void* values, size_t count) {
    return values != nullptr && Overlap(out, RowOfWords(values, count));
  };
  return Overlap(out, a.out) || Overlap(out, a.q) || Overlap(a.k, out) || Overlap(a.v, out) ||
         Overlap(out, a.mask) || array(a.begin, a.q.tokens) || array(a.end, a.q.tokens) ||
         array(a.slopes, a.q.heads) || array(a.sinks, a.q.heads) || array(a.keys, a.key_count);
}

}  // namespace
}  // namespace sluice

using sluice::Attention;
using sluice::Fail;
using sluice::Guard;
using sluice::Require;

sluice_status sluice_attention(sluice_context* context, const sluice_attention_options* options,
                               const sluice_heads* q, const sluice_heads* k, const sluice_heads* v,
                               const sluice_heads* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Attention sequence = sluice::CheckSequence(*context, options, q, k, v, out);
    if (!sequence.out.Empty()) context->CpuFor("attention").Attend(&sequence, 1);
  });
}

sluice_status sluice_attention_group(sluice_context* context, int32_t count,
                                     const sluice_attention_options* const* options,
                                     const sluice_heads* q, const sluice_heads* k,
                                     const sluice_heads* v, const sluice_heads* out) {
  return Guard(__func__, [&] {
    sluice::cpu::Cpu& cpu = Require("context", context).CpuFor("attention");
    if (count < 0 || count > int32_t{sluice::kMaxSequences}) {
      Fail(SLUICE_INVALID_ARGUMENT, "count is %d; expected 0 to %zu", count, sluice::kMaxSequences);
    }
    std::vector<Attention>& all = context->sequences;
    all.clear();
    for (int32_t i = 0; i < count; ++i) {
      sluice::CheckEntry("sequence", i, [&] {
        all.push_back(sluice::CheckSequence(*context, options != nullptr ? options[i] : nullptr,
                                            &Require("q", q) + i, &Require("k", k) + i,
                                            &Require("v", v) + i, &Require("out", out) + i));
        for (int32_t j = 0; j < i; ++j) {
          if (!sluice::Touches(all[i].out, all[j]) && !sluice::Touches(all[j].out, all[i]))
            continue;
          Fail(SLUICE_INVALID_ARGUMENT, "it overlaps sequence %d, where one of them writes", j);
        }
      });
    }
    const auto is_empty = [](const Attention& a) { return a.out.Empty(); };
    all.erase(std::remove_if(all.begin(), all.end(), is_empty), all.end());
    if (!all.empty()) cpu.Attend(all.data(), all.size());
  });
}

sluice_status sluice_context_reserve_attention(sluice_context* context, int64_t heads,
                                               int64_t size) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckNotNegative("heads", heads, "size", size);
    context->CpuFor("attention").ReserveAttention(heads, size);
  });
}
