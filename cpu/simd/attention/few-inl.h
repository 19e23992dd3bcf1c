// The kernel for one query, for a few, or for more that see few and scattered keys. Its time is
// that of reading the cache.
//
// Each query lists its own visible keys, so it never reads a hidden one, and sequences that share
// a cache do not pay for each other. The lists are walked a strip at a time, through all the task's
// heads, which reads a [token][head] cache once and nearly in order. Queries that see the same keys
// find them in L1.

#if defined(SLUICE_CPU_SIMD_ATTENTION_FEW_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_FEW_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_FEW_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_FEW_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/logits-inl.h"
#include "cpu/simd/attention/strip_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

class FewQueries {
 public:
  // AttentionKernels::few.
  static void Run(const AttentionPlan& plan, const FewTask& task, const FewScratch& scratch) {
    FewQueries queries(plan, task, scratch);
    plan.counts_visible_keys ? queries.RunChunksOfVisibleKeys() : queries.RunChunks();
  }

 private:
  // A row's top is raised only when a logit is this far above it. That is rare after the first
  // strip, so most strips need no maximum across lanes, and rescale nothing.
  static constexpr float kHeadroom = 4;

  // One query's strip of one key head, and the query heads that read it.
  struct Strip {
    size_t query;  // among the task's
    size_t first_head;
    size_t heads;
    size_t count;
    const float* bias;
    VectorList keys;
    VectorList values;
    const uintptr_t* keys_ahead;
    const uintptr_t* values_ahead;
  };

  FewQueries(const AttentionPlan& plan, const FewTask& task, const FewScratch& scratch)
      : a_(plan.attention),
        plan_(plan),
        task_(task),
        scratch_(scratch),
        scoring_(StripProduct::ForKeys(a_)),
        weighing_(StripProduct::ForValues(a_)),
        q_stride_(PaddedSize(a_.k.size)),
        group_(a_.Group()),
        first_key_head_(task.first_head / group_),
        key_heads_((task.first_head + task.heads - 1) / group_ + 1 - first_key_head_) {
    const size_t stride = PaddedSize(std::max(a_.k.size, a_.v.size)) * sizeof(float);
    const size_t decoded = std::max(a_.k.size, a_.v.size) / kCacheBlockValues * kByteBlock;
    for (size_t i = 0; i < kStripKeys; ++i) {
      widened_offsets_[i] = i * stride;
      decoded_offsets_[i] = i * decoded;
    }
  }

  // Among the partial results.
  size_t RowOf(size_t query, size_t head) const {
    return (task_.first_query + query) * a_.q.heads + head;
  }

  void RunChunks() {
    const size_t end_chunk = task_.first_chunk + task_.chunks;
    const size_t end_key = plan_.chunks[end_chunk - 1].end;
    bool loaded = false;
    for (chunk_ = task_.first_chunk; chunk_ < end_chunk; ++chunk_) {
      StartChunk();
      const KeyRange chunk = plan_.chunks[chunk_];
      for (size_t first = chunk.begin; first < chunk.end; first += kListKeys) {
        const KeyRange keys{first, std::min(first + kListKeys, chunk.end)};
        const size_t longest = ListForAll(keys);
        if (longest == 0) continue;
        if (!std::exchange(loaded, true)) LoadQueries();
        ListFollowing({keys.end, end_key});
        for (size_t at = 0; at < longest; at += kStripKeys) RunStrips(at);
      }
    }
  }

  void RunChunksOfVisibleKeys() {
    const size_t longest = plan_.chunks.keys.Empty() ? 0 : ListForAll(plan_.chunks.keys);
    const size_t size = plan_.chunks.size;
    if (task_.first_chunk * size < longest) LoadQueries();
    for (chunk_ = task_.first_chunk; chunk_ < task_.first_chunk + task_.chunks; ++chunk_) {
      StartChunk();
      const size_t end = std::min(longest, (chunk_ + 1) * size);
      for (size_t at = chunk_ * size; at < end; at += kStripKeys) RunStrips(at);
    }
  }

  void StartChunk() const {
    for (size_t query = 0; query < task_.queries; ++query) {
      std::fill_n(&plan_.partials.Top(chunk_, RowOf(query, task_.first_head)), task_.heads,
                  kMasked);
    }
  }

  // Returns the longest list's count.
  size_t ListForAll(KeyRange keys) const {
    size_t longest = 0;
    for (size_t query = 0; query < task_.queries; ++query) {
      longest = std::max(longest, ListVisible(query, keys));
    }
    return longest;
  }

  void LoadQueries() const {
    for (size_t query = 0, row = 0; query < task_.queries; ++query) {
      for (size_t head = 0; head < task_.heads; ++head, ++row) {
        float* q = scratch_.q + row * q_stride_;
        LoadQuery(a_, task_.first_query + query, task_.first_head + head, q);
        if (UsesInt16(a_, a_.k)) RoundRow(q, a_.k.size);
      }
    }
  }

  // Fills in the query's KeyList, and returns its count.
  size_t ListVisible(size_t query, KeyRange keys) const {
    KeyList& list = scratch_.lists[query];
    KeyRange range = a_.RangeOf(task_.first_query + query);
    range.end = std::min(range.end, keys.end);
    const size_t span = RoundUp(keys.end - keys.begin, kStripKeys);
    const Visibility seen =
        ReadBias(a_, task_.first_query + query, range, keys.begin, span, list.bias);
    if ((seen & kSomeVisible) == 0) return list.count = 0;

    const size_t key_bytes = a_.k.token_bytes;
    const size_t value_bytes = a_.v.token_bytes;
    size_t count = 0;
    if (a_.keys == nullptr && (seen & kSomeBiased) == 0) {  // all are visible; this is vectorized
      for (; count < span; ++count) {
        list.key_offsets[count] = (keys.begin + count) * key_bytes;
        list.value_offsets[count] = (keys.begin + count) * value_bytes;
      }
    }
    for (size_t j = count; j < range.end - keys.begin; ++j) {
      // Without a branch: a hidden key is overwritten by the next.
      const size_t token = TokenOf(a_, keys.begin + j);
      const float bias = list.bias[j];
      list.key_offsets[count] = token * key_bytes;
      list.value_offsets[count] = token * value_bytes;
      list.bias[count] = bias;
      count += bias != kMasked;
    }
    for (size_t j = count; j % kStripKeys != 0; ++j) {
      list.key_offsets[j] = list.key_offsets[count - 1];
      list.value_offsets[j] = list.value_offsets[count - 1];
      list.bias[j] = kMasked;
    }
    return list.count = count;
  }

  // The strip to prefetch during a list's last. It is a guess, as those keys may be hidden.
  void ListFollowing(KeyRange keys) {
    has_following_ = !keys.Empty();
    for (size_t i = 0; has_following_ && i < kStripKeys; ++i) {
      const size_t token = TokenOf(a_, std::min(keys.begin + i, keys.end - 1));
      following_keys_[i] = token * a_.k.token_bytes;
      following_values_[i] = token * a_.v.token_bytes;
    }
  }

  // The strip that starts at entry `at` of each list.
  void RunStrips(size_t at) const {
    const size_t end_head = task_.first_head + task_.heads;
    for (size_t i = 0; i < key_heads_; ++i) {
      const size_t key_head = first_key_head_ + i;
      const size_t head = std::max(task_.first_head, key_head * group_);
      for (size_t query = 0; query < task_.queries; ++query) {
        const KeyList& list = scratch_.lists[query];
        if (at >= list.count) continue;
        uintptr_t keys_ahead[kStripKeys];
        uintptr_t values_ahead[kStripKeys];
        const bool last = at + kStripKeys >= list.count;
        const bool beyond = last && has_following_;
        const size_t next = last ? at : at + kStripKeys;
        ListAhead(a_.k, beyond ? following_keys_ : list.key_offsets + next, i, keys_ahead);
        ListAhead(a_.v, beyond ? following_values_ : list.value_offsets + next, i, values_ahead);
        const Strip strip{query,
                          head,
                          std::min(end_head, (key_head + 1) * group_) - head,
                          std::min(kStripKeys, list.count - at),
                          list.bias + at,
                          {a_.k.Vector(0, key_head), list.key_offsets + at},
                          {a_.v.Vector(0, key_head), list.value_offsets + at},
                          keys_ahead,
                          values_ahead};
        ComputeScores(strip);
        ComputeWeights(strip);
        AddValues(strip);
      }
    }
  }

  // The vectors of the next strip that the task's `i`th key head prefetches. They are not that
  // head's own, but the next in [token][head] order, as memory is fastest when read in order.
  void ListAhead(const Heads& cache, const size_t* offsets, size_t i,
                 uintptr_t* HWY_RESTRICT ahead) const {
    const uintptr_t base = Address(cache.Vector(0, first_key_head_));
    const size_t step = key_heads_ == 1 ? cache.token_bytes : cache.head_bytes;
    if (key_heads_ * step == cache.token_bytes &&
        offsets[kStripKeys - 1] - offsets[0] == (kStripKeys - 1) * cache.token_bytes) {
      uintptr_t address =
          base + offsets[0] + i * kStripKeys * step;  // the usual case: evenly spaced
      for (size_t j = 0; j < kStripKeys; ++j, address += step) ahead[j] = address;
      return;
    }
    size_t key = i * kStripKeys / key_heads_;
    size_t head = i * kStripKeys % key_heads_;
    for (size_t j = 0; j < kStripKeys; ++j) {
      ahead[j] = base + offsets[key] + head * step;
      if (++head == key_heads_) head = 0, ++key;
    }
  }

  // Does what `product` needs done once for all heads.
  StripVectors Prepare(const StripProduct& product, const Heads& cache, VectorList vectors,
                       size_t count, const uintptr_t* ahead, size_t stride) const {
    const size_t blocks = cache.size / kCacheBlockValues;
    auto* const room = reinterpret_cast<std::byte*>(scratch_.widened);
    if (product.load_scales != nullptr) product.load_scales(vectors, blocks, scratch_.scales);
    if (product.decode != nullptr) {
      product.decode(vectors, blocks, room, decoded_offsets_[1]);
      vectors = {room, decoded_offsets_};
    } else if (product.widen) {
      Widen(cache.dtype, vectors, count, cache.size, scratch_.widened,
            widened_offsets_[1] / sizeof(float));
      vectors = {room, widened_offsets_};
    }
    return {vectors,
            count,
            RoundUp(cache.size, hn::Lanes(DF())),
            ahead,
            BytesOf(cache.dtype, 32),
            HasMin(cache.dtype),
            scratch_.scales,
            stride};
  }

  void ComputeScores(const Strip& strip) const {
    const size_t row = strip.query * task_.heads + strip.first_head - task_.first_head;
    scoring_.Run(Prepare(scoring_, a_.k, strip.keys, kStripKeys, strip.keys_ahead, q_stride_),
                 strip.heads, scratch_.q + row * q_stride_, q_stride_, scratch_.scores, kStripKeys);
  }

  // The online softmax: turns the scores into weights, and adds those to each row's sum.
  void ComputeWeights(const Strip& strip) const {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    if (a_.softcap != 0) SoftCap(a_.softcap, scratch_.scores, strip.heads * kStripKeys);
    for (size_t i = 0; i < strip.heads; ++i) {
      const size_t row = RowOf(strip.query, strip.first_head + i);
      float* scores = scratch_.scores + i * kStripKeys;
      const VF slope = hn::Set(d, SlopeOf(a_, strip.first_head + i));
      VF max = hn::Set(d, kLowestTop);
      for (size_t j = 0; j < kStripKeys; j += lanes) {
        const VF logit = Biased(hn::LoadU(d, scores + j), slope, hn::LoadU(d, strip.bias + j));
        hn::StoreU(logit, d, scores + j);
        max = hn::IfThenElse(hn::Gt(logit, max), logit, max);  // never NaN
      }
      const float& top = plan_.partials.Top(chunk_, row);
      if (!hn::AllFalse(d, hn::Gt(max, hn::Set(d, top + kHeadroom)))) {
        RaiseTop(row, hn::ReduceMax(d, max));
      }
      VF sum = hn::Zero(d);
      for (size_t j = 0; j < kStripKeys; j += lanes) {
        const VF weight = WeightOf(hn::LoadU(d, scores + j), hn::Set(d, top));
        hn::StoreU(weight, d, scores + j);
        sum = hn::Add(sum, weight);
      }
      AddTo(plan_.partials.Sum(chunk_, row), sum);
    }
  }

  // Rescales the row's partial result, or starts it.
  void RaiseTop(size_t row, float top) const {
    const DF d;
    const float before = std::exchange(plan_.partials.Top(chunk_, row), top);
    float* partial = plan_.partials.Sum(chunk_, row);
    if (before == kMasked) {
      std::memset(partial, 0, plan_.partials.stride * sizeof(float));
      return;
    }
    const VF factor = WeightOf(hn::Set(d, before), hn::Set(d, top));
    for (size_t i = 0; i < plan_.partials.stride; i += hn::Lanes(d)) {
      hn::StoreU(hn::Mul(hn::LoadU(d, partial + i), factor), d, partial + i);
    }
  }

  void AddValues(const Strip& strip) const {
    const size_t row = RowOf(strip.query, strip.first_head);
    const size_t stride = plan_.partials.stride;
    weighing_.Run(Prepare(weighing_, a_.v, strip.values, strip.count, strip.values_ahead, stride),
                  strip.heads, scratch_.scores, kStripKeys, plan_.partials.Values(chunk_, row),
                  stride);
  }

  const Attention& a_;
  const AttentionPlan& plan_;
  const FewTask& task_;
  const FewScratch& scratch_;
  const StripProduct scoring_;
  const StripProduct weighing_;
  const size_t q_stride_;
  const size_t group_;
  const size_t first_key_head_;
  const size_t key_heads_;
  size_t widened_offsets_[kStripKeys];
  size_t decoded_offsets_[kStripKeys];

  size_t chunk_ = 0;
  bool has_following_ = false;
  size_t following_keys_[kStripKeys] = {};
  size_t following_values_[kStripKeys] = {};
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_FEW_INL_H_
