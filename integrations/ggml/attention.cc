// ggml's operands, innermost dimension first. A stream is a sequence with keys of its own.
//
//   q        [size,   queries, heads,      streams]
//   k, v     [size,   tokens,  key heads,  streams, or 1 with a list of keys]
//   mask     [keys,   queries, mask heads, mask streams]    the last two repeat
//   keys     [keys,   streams]                              from ggml_flash_attn_ext_rows
//   result   [v size, heads,   queries,    streams]

#include "integrations/ggml/attention.h"

#include <cmath>
#include <cstdint>
#include <iterator>
#include <vector>

#include "integrations/ggml/report.h"
#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

// Indices into src.
enum Operand : uint8_t { kQ, kK, kV, kMask, kSinks, kKeys, kOperandCount };

// Indices into op_params. Sluice's f32 sums satisfy any precision, and the last is only a hint.
enum Parameter : uint8_t {
  kScale,
  kMaxBias,
  kSoftcap,
  kAccumulatorPrecision,
  kMostVisibleKeys,
  kParameterCount
};

bool IsCacheType(ggml_type type) {
  return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 ||
         type == GGML_TYPE_Q8_0 || type == GGML_TYPE_Q4_0;
}

// Whether sluice_heads can describe it. There, a stride of 0 means dense, and not repeated.
bool HasUsableStrides(const ggml_tensor& t) {
  return t.nb[0] == ggml_type_size(t.type) && t.nb[1] != 0 && t.nb[2] != 0;
}

bool HasUnknownParts(const ggml_tensor& op) {
  for (size_t i = kOperandCount; i < std::size(op.src); ++i) {
    if (op.src[i] != nullptr) return true;
  }
  for (size_t i = kParameterCount; i < std::size(op.op_params); ++i) {
    if (op.op_params[i] != 0) return true;
  }
  return false;
}

int64_t KeyCount(const ggml_tensor& op) {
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
char* At(const ggml_tensor& t, int64_t i2, int64_t i3) {
  return static_cast<char*>(t.data) + i2 % t.ne[2] * t.nb[2] + i3 % t.ne[3] * t.nb[3];
}

// `count` heads of one stream of q, k or v.
sluice_heads HeadsOf(const ggml_tensor& t, int64_t stream, int64_t first, int64_t count) {
  return {
      At(t, first, stream),          t.ne[1], count,      t.ne[0], static_cast<int64_t>(t.nb[1]),
      static_cast<int64_t>(t.nb[2]), t.type,  SLUICE_HOST};
}

// The same of the result, whose heads and queries are the other way round.
sluice_heads ResultHeadsOf(const ggml_tensor& t, int64_t stream, int64_t first, int64_t count) {
  return {At(t, 0, stream) + first * t.nb[1],
          t.ne[2],
          count,
          t.ne[0],
          static_cast<int64_t>(t.nb[2]),
          static_cast<int64_t>(t.nb[1]),
          t.type,
          SLUICE_HOST};
}

// Runs `count` query heads from `first` in one stream: either all heads, or one. They share a mask.
// `slopes` has every head's, or is empty.
void RunHeads(Context& context, const ggml_tensor& op, const std::vector<float>& slopes,
              int64_t stream, int64_t first, int64_t count) {
  sluice_attention_options options{};
  options.size = sizeof(options);
  options.precision = SLUICE_PRECISION_FAST;
  options.scale = ggml_get_op_params_f32(&op, kScale);
  options.softcap = std::abs(ggml_get_op_params_f32(&op, kSoftcap));  // c tanh(z / c) is even in c
  if (!slopes.empty()) options.slopes = &slopes[first];
  if (const ggml_tensor* sinks = op.src[kSinks]) {
    options.sinks = static_cast<const float*>(sinks->data) + first;
  }
  if (const ggml_tensor* keys = op.src[kKeys]) {
    options.key_count = keys->ne[0];
    options.keys = static_cast<const int32_t*>(keys->data) + stream * keys->ne[0];
  }
  sluice_matrix mask_rows;
  if (const ggml_tensor* mask = op.src[kMask]) {  // which may be padded with more rows
    mask_rows = View(At(*mask, first, stream), op.src[kQ]->ne[1], KeyCount(op),
                     static_cast<int64_t>(mask->nb[1]), mask->type);
    options.mask = &mask_rows;
  }

  const int64_t group = op.src[kQ]->ne[2] / op.src[kK]->ne[2];
  const int64_t key_heads = (count + group - 1) / group;
  const sluice_heads q = HeadsOf(*op.src[kQ], stream, first, count);
  const sluice_heads k = HeadsOf(*op.src[kK], stream, first / group, key_heads);
  const sluice_heads v = HeadsOf(*op.src[kV], stream, first / group, key_heads);
  const sluice_heads out = ResultHeadsOf(op, stream, first, count);
  Check(sluice_attention(context.get(), &options, &q, &k, &v, &out));
}

}  // namespace

std::string WhyDeclineAttention(const ggml_tensor& op) {
  const ggml_tensor& q = *op.src[kQ];
  const ggml_tensor& k = *op.src[kK];
  const ggml_tensor& v = *op.src[kV];
  if (HasUnknownParts(op)) return "it has an operand or parameter that Sluice does not know";
  if (q.type != GGML_TYPE_F32) return std::string("its queries are ") + ggml_type_name(q.type);
  for (const ggml_tensor* cache : {&k, &v}) {
    if (!IsCacheType(cache->type)) {
      return std::string("Sluice has no cache in ") + ggml_type_name(cache->type);
    }
  }
  for (const ggml_tensor* operand : {&q, &k, &v}) {
    if (!HasUsableStrides(*operand)) return "its vectors are not contiguous, or are repeated";
  }
  if (k.ne[1] != v.ne[1] || k.ne[2] != v.ne[2]) return "its keys and values differ in number";
  if (const ggml_tensor* mask = op.src[kMask]) {
    if (mask->ne[0] < KeyCount(op) || mask->ne[1] < q.ne[1]) return "its mask is too small";
  }
  // To sluice_attention, 0 means the usual scale.
  return ggml_get_op_params_f32(&op, kScale) == 0 ? "its scale is 0" : "";
}

void RunAttention(Context& context, const ggml_tensor& op) {
  const int64_t heads = op.src[kQ]->ne[2];
  const int64_t streams = op.src[kQ]->ne[3];
  const float max_bias = ggml_get_op_params_f32(&op, kMaxBias);
  const std::vector<float> slopes =
      max_bias > 0 ? AlibiSlopes(max_bias, heads) : std::vector<float>();
  // A call takes one mask.
  const bool mask_per_head = op.src[kMask] != nullptr && op.src[kMask]->ne[2] > 1;
  const int64_t heads_per_call = mask_per_head ? 1 : heads;
  for (int64_t stream = 0; stream < streams; ++stream) {
    for (int64_t first = 0; first < heads; first += heads_per_call) {
      RunHeads(context, op, slopes, stream, first, heads_per_call);
    }
  }
  Report& report = Report::Get();
  ++report.attentions;
  if (streams > 1) ++report.attentions_of_streams;
  if (op.src[kKeys] != nullptr) ++report.attentions_of_key_lists;
}

}  // namespace sluice::ggml
