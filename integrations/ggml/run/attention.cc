// ggml's operands, innermost dimension first. A stream is a sequence with keys of its own.
//
//   q        [size,   queries, heads,      streams]
//   k, v     [size,   tokens,  key heads,  streams, or 1 with a list of keys]
//   mask     [keys,   queries, mask heads, mask streams]    the last two repeat
//   keys     [keys,   streams]                              from ggml_flash_attn_ext_rows
//   result   [v size, heads,   queries,    streams]

#include "integrations/ggml/run/attention.h"

#include <cmath>
#include <cstdint>
#include <iterator>
#include <vector>

namespace sluice::ggml {
namespace {

// Whether sluice_heads can describe it. There, a stride of 0 means dense, and not repeated.
bool HasUsableStrides(const Tensor& t) {
  return t.nb[0] == ggml_type_size(t.type) && t.nb[1] != 0 && t.nb[2] != 0;
}

bool HasUnknownParts(const Tensor& op) {
  for (size_t i = kOperandCount; i < std::size(op.src); ++i) {
    if (op.src[i] != nullptr) return true;
  }
  for (size_t i = kParameterCount; i < std::size(op.op_params); ++i) {
    if (op.op_params[i] != 0) return true;
  }
  return false;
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

// `count` heads of one stream of q, k or v.
sluice_heads HeadsOf(const Tensor& t, int64_t stream, int64_t first, int64_t count) {
  return {
      At(t, first, stream),          t.ne[1], count,      t.ne[0], static_cast<int64_t>(t.nb[1]),
      static_cast<int64_t>(t.nb[2]), t.type,  SLUICE_HOST};
}

// The same of the result, whose heads and queries are the other way round.
sluice_heads ResultHeadsOf(const Tensor& t, int64_t stream, int64_t first, int64_t count) {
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
void RunHeads(Context& context, const Tensor& op, const std::vector<float>& slopes, int64_t stream,
              int64_t first, int64_t count) {
  sluice_attention_options options{};
  options.size = sizeof(options);
  options.precision = SLUICE_PRECISION_FAST;
  options.scale = FloatParameter(op, kScale);
  options.softcap = std::abs(FloatParameter(op, kSoftcap));  // c tanh(z / c) is even in c
  if (!slopes.empty()) options.slopes = &slopes[first];
  if (const Tensor* sinks = op.src[kSinks]) {
    options.sinks = static_cast<const float*>(sinks->data) + first;
  }
  if (const Tensor* keys = op.src[kKeys]) {
    options.key_count = keys->ne[0];
    options.keys = static_cast<const int32_t*>(keys->data) + stream * keys->ne[0];
  }
  sluice_matrix mask_rows;
  if (const Tensor* mask = op.src[kMask]) {  // which may be padded with more rows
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

bool IsCacheType(sluice_dtype type) {
  return type == SLUICE_F32 || type == SLUICE_F16 || type == SLUICE_BF16 || type == SLUICE_Q8_0 ||
         type == SLUICE_Q4_0;
}

std::string WhyDeclineAttention(const Tensor& op) {
  const Tensor& q = *op.src[kQ];
  const Tensor& k = *op.src[kK];
  const Tensor& v = *op.src[kV];
  if (HasUnknownParts(op)) return "it has an operand or parameter that Sluice does not know";
  if (q.type != SLUICE_F32) return std::string("its queries are ") + ggml_type_name(q.type);
  for (const Tensor* cache : {&k, &v}) {
    if (!IsCacheType(cache->type)) {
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

void RunAttention(Context& context, const Tensor& op) {
  const int64_t heads = op.src[kQ]->ne[2];
  const int64_t streams = op.src[kQ]->ne[3];
  const float max_bias = FloatParameter(op, kMaxBias);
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
}

}  // namespace sluice::ggml
