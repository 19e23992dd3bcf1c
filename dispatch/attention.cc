// The entry points of attention.

#include "backend/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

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

// `count` 32-bit values, or null.
void CheckArray(const char* name, const void* values, size_t count, const Heads& out) {
  const auto address = reinterpret_cast<uintptr_t>(values);
  if (address % 4 != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is at %p, which is misaligned for 32-bit values", name,
         values);
  }
  if (values == nullptr) return;
  if (count > std::min<size_t>(PTRDIFF_MAX, UINTPTR_MAX - address) / 4) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu values, whose total size overflows", name, count);
  }
  if (Overlap(out, RowOfWords(values, count))) {
    Fail(SLUICE_INVALID_ARGUMENT, "out overlaps %s", name);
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

// Fails if an entry is past the cache's end. Returns whether any is negative.
bool CheckKeyList(const int32_t* keys, size_t count, size_t tokens) {
  int32_t least = 0;
  int32_t greatest = -1;
  for (size_t j = 0; j < count; ++j) {  // without an early exit, so that it is vectorized
    least = std::min(least, keys[j]);
    greatest = std::max(greatest, keys[j]);
  }
  if (greatest >= static_cast<int64_t>(tokens)) {
    Fail(SLUICE_INVALID_ARGUMENT, "keys[%td] is %d, but k has %zu tokens",
         std::find(keys, keys + count, greatest) - keys, greatest, tokens);
  }
  return least < 0;
}

void Attend(sluice_context& context, const sluice_attention_options& options,
            const HeadsArgument& q, const HeadsArgument& k, const HeadsArgument& v,
            const HeadsArgument& out) {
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
  const bool some_keys_negative = options.keys != nullptr && q.memory == SLUICE_HOST &&
                                  CheckKeyList(options.keys, key_count, k.tokens);

  Backend& backend = context.BackendFor({&first[0], &first[1], &first[2], &first[3]});
  if (out.Empty()) return;
  const auto usual_scale = static_cast<float>(1 / std::sqrt(std::max<double>(q.size, 1)));
  backend.Attend({q, k, v, out, options.scale != 0 ? options.scale : usual_scale, options.softcap,
                  options.causal != 0, options.precision, options.begin, options.end, mask,
                  options.slopes, options.sinks, options.keys, some_keys_negative,
                  k.tokens == 0 ? 0 : key_count});
}

}  // namespace
}  // namespace sluice

using sluice::CheckHeads;
using sluice::Guard;
using sluice::HeadsArgument;
using sluice::Require;
using sluice::Role;

sluice_status sluice_attention(sluice_context* context, const sluice_attention_options* options,
                               const sluice_heads* q, const sluice_heads* k, const sluice_heads* v,
                               const sluice_heads* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice_attention_options read = sluice::ReadOptions(options);
    const HeadsArgument queries = CheckHeads("q", q, Role::kValues);
    const HeadsArgument keys = CheckHeads("k", k, Role::kCache);
    const HeadsArgument values = CheckHeads("v", v, Role::kCache);
    const HeadsArgument result = CheckHeads("out", out, Role::kValues);
    sluice::Attend(*context, read, queries, keys, values, result);
  });
}

sluice_status sluice_context_reserve_attention(sluice_context* context, int64_t heads,
                                               int64_t size) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckNotNegative("heads", heads, "size", size);
    context->HostBackend().ReserveAttention(heads, size);
  });
}
