// ggml's operands, innermost dimension first. A stream is a sequence with keys of its own.
//
//   q        [size,   queries, heads,      streams]
//   k, v     [size,   tokens,  key heads,  streams, or 1 with a list of keys]
//   mask     [keys,   queries, mask heads, mask streams]    the last two repeat
//   keys     [keys,   streams]                              from ggml_flash_attn_ext_rows
//   result   [v size, heads,   queries,    streams]

#include "integrations/ggml/run/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "backend/dtype.h"

namespace sluice::ggml {
namespace {

// Whether sluice_heads can describe it. There, a stride of 0 means dense, and not repeated.
bool HasUsableStrides(const Tensor& t) {
  return t.nb[0] == ggml_type_size(t.type) && t.nb[1] != 0 && t.nb[2] != 0;
}

int64_t KeyCount(const Tensor& op) {
  return op.src[kKeys] != nullptr ? op.src[kKeys]->ne[0] : op.src[kK]->ne[1];
}

// The slopes of the ALiBi paper. With n the largest power of two that is at most `heads`, the first
// n fall geometrically to 2^-max_bias, and the rest lie halfway between those in the exponent.
std::vector<float> AlibiSlopes(float max_bias, int64_t heads) {
  int64_t n = 1;
  while (2 * n <= heads) n *= 2;
  std::vector<float> slopes(heads);
  for (int64_t h = 0; h < heads; ++h) {
    const double steps = h < n ? static_cast<double>(h + 1) : static_cast<double>(h - n) + 0.5;
    slopes[h] = static_cast<float>(std::exp2(-max_bias * steps / static_cast<double>(n)));
  }
  return slopes;
}

// The matrix at (i2, i3). Indices wrap, which repeats a mask, and gives every stream the one cache
// that lists of keys point into.
char* At(const Tensor& t, int64_t i2, int64_t i3) {
  return static_cast<char*>(t.data) + i2 % t.ne[2] * t.nb[2] + i3 % t.ne[3] * t.nb[3];
}

// What one sequence of the library's call covers. Its heads share a mask: they are all, or one.
struct Part {
  int64_t stream;
  int64_t first_head, heads;
  int64_t first_query, queries;
};

// Some heads of one stream of q, k or v.
sluice_heads HeadsOf(const Tensor& t, int64_t stream, int64_t first, int64_t count) {
  return HeadsView(At(t, first, stream), t.ne[1], count, t.ne[0], static_cast<int64_t>(t.nb[1]),
                   static_cast<int64_t>(t.nb[2]), t.type);
}

sluice_heads QueriesOf(sluice_heads all, const Part& part) {
  all.data = static_cast<char*>(all.data) + part.first_query * all.token_bytes;
  all.tokens = part.queries;
  return all;
}

// `slopes` has every head's, or is null. The sequence points to `mask`.
Sequence SequenceOf(const Tensor& op, const Part& part, const float* slopes, sluice_matrix& mask) {
  AttentionOptions options;
  options.precision = SLUICE_PRECISION_FAST;
  options.scale = FloatParameter(op, kScale);
  options.softcap = std::abs(FloatParameter(op, kSoftcap));  // c tanh(z / c) is even in c
  if (slopes != nullptr) options.slopes = slopes + part.first_head;
  if (const Tensor* sinks = op.src[kSinks]) {
    options.sinks = static_cast<const float*>(sinks->data) + part.first_head;
  }
  if (const Tensor* keys = op.src[kKeys]) {
    options.key_count = keys->ne[0];
    options.keys = static_cast<const int32_t*>(keys->data) + part.stream * keys->ne[0];
  }
  if (const Tensor* rows = op.src[kMask]) {  // which may be padded with more
    mask = View(At(*rows, part.first_head, part.stream) + part.first_query * rows->nb[1],
                part.queries, KeyCount(op), static_cast<int64_t>(rows->nb[1]), rows->type);
    options.mask = &mask;
  }
  const int64_t group = op.src[kQ]->ne[2] / op.src[kK]->ne[2];
  const auto cache = [&](AttentionOperand operand) {
    return HeadsOf(*op.src[operand], part.stream, part.first_head / group,
                   (part.heads + group - 1) / group);
  };
  // The result's heads and queries are the other way round.
  const sluice_heads out =
      HeadsView(At(op, 0, part.stream) + part.first_head * op.nb[1], op.ne[2], part.heads, op.ne[0],
                static_cast<int64_t>(op.nb[2]), static_cast<int64_t>(op.nb[1]), op.type);
  return {QueriesOf(HeadsOf(*op.src[kQ], part.stream, part.first_head, part.heads), part),
          cache(kK), cache(kV), QueriesOf(out, part), options};
}

// For under 64 queries and up to 512 keys, stock gives a query the same bits however a server has
// batched it. The library does so for sequences of up to 8 queries, so those are cut that small.
int64_t QueriesPerSequence(const Tensor& op) {
  const int64_t queries = op.src[kQ]->ne[1];
  return queries < 64 && KeyCount(op) <= 512 ? 8 : queries;
}

}  // namespace

std::string WhyDeclineAttention(const Tensor& op) {
  const Tensor& q = *op.src[kQ];
  const Tensor& k = *op.src[kK];
  const Tensor& v = *op.src[kV];
  if (q.type != SLUICE_F32) return std::string("its queries are ") + ggml_type_name(q.type);
  for (const Tensor* cache : {&k, &v}) {
    if (!IsCacheDtype(cache->type)) {
      return std::string("Sluice has no cache in ") + ggml_type_name(cache->type);
    }
  }
  for (const Tensor* operand : {&q, &k, &v}) {
    if (!HasUsableStrides(*operand)) return "its vectors are not contiguous, or are repeated";
  }
  if (k.ne[1] != v.ne[1] || k.ne[2] != v.ne[2]) return "its keys and values differ in number";
  if (const Tensor* mask = op.src[kMask]) {
    if (mask->ne[0] < KeyCount(op) || mask->ne[1] < q.ne[1]) return "its mask is too small";
  }
  // To sluice_attention, 0 means the usual scale.
  return FloatParameter(op, kScale) == 0 ? "its scale is 0" : "";
}

void RecordAttention(Recorder& recorder, const Tensor& op) {
  constexpr size_t kMostSequences = 256;  // in one call
  const Tensor& q = *op.src[kQ];
  const float max_bias = FloatParameter(op, kMaxBias);
  const float* slopes = max_bias > 0 ? recorder.Keep(AlibiSlopes(max_bias, q.ne[2])) : nullptr;
  const int64_t heads = op.src[kMask] != nullptr && op.src[kMask]->ne[2] > 1 ? 1 : q.ne[2];
  const int64_t queries = QueriesPerSequence(op);
  std::vector<Sequence> sequences;
  std::deque<sluice_matrix> masks;
  for (int64_t stream = 0; stream < q.ne[3]; ++stream) {
    for (int64_t head = 0; head < q.ne[2]; head += heads) {
      for (int64_t query = 0; query < q.ne[1]; query += queries) {
        if (sequences.size() == kMostSequences)
          recorder.context.AttentionGroup(std::exchange(sequences, {}));
        const Part part{stream, head, heads, query, std::min(queries, q.ne[1] - query)};
        sequences.push_back(SequenceOf(op, part, slopes, masks.emplace_back()));
      }
    }
  }
  recorder.context.AttentionGroup(sequences);
  ++recorder.counts.attentions;
  if (q.ne[3] > 1) ++recorder.counts.attentions_of_streams;
  if (op.src[kKeys] != nullptr) ++recorder.counts.attentions_of_key_lists;
}

}  // namespace sluice::ggml
