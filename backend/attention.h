// The arguments of sluice_attention, once they have passed the checks.
#ifndef SLUICE_BACKEND_ATTENTION_H_
#define SLUICE_BACKEND_ATTENTION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/failure.h"
#include "backend/matrix.h"
#include "sluice/sluice.h"

namespace sluice {

// One vector for each token and head.
struct Heads {
  std::byte* data = nullptr;
  size_t tokens = 0;
  size_t heads = 0;
  size_t size = 0;
  size_t token_bytes = 0;
  size_t head_bytes = 0;
  sluice_dtype dtype = SLUICE_F32;
  sluice_memory memory = SLUICE_HOST;

  bool Empty() const { return tokens == 0 || heads == 0 || size == 0; }
  size_t VectorBytes() const { return BytesOf(dtype, size); }
  std::byte* Vector(size_t token, size_t head) const {
    return data + token * token_bytes + head * head_bytes;
  }
};

inline constexpr size_t kMaxSequences = 256;

// The keys from `begin` up to, but not including, `end`.
struct KeyRange {
  bool Empty() const { return begin >= end; }

  size_t begin;
  size_t end;
};

// The pointers are as in sluice_attention_options, and may be null.
struct Attention {
  // Query heads for each key head.
  size_t Group() const { return q.heads / k.heads; }

  // The keys that `causal`, `begin` and `end` allow this query. It reads host memory.
  KeyRange RangeOf(size_t query) const {
    KeyRange range{0, key_count};
    if (causal) range.end -= std::min(key_count, q.tokens - 1 - query);
    if (end != nullptr) range.end = std::min<size_t>(range.end, std::max(end[query], 0));
    if (begin != nullptr) range.begin = std::min<size_t>(range.end, std::max(begin[query], 0));
    return range;
  }

  // Fails if an entry of `keys` is past the cache's end. It reads host memory.
  void CheckKeys() const {
    int32_t greatest = -1;
    // Without an early exit, so that it is vectorized.
    for (size_t j = 0; keys != nullptr && j < key_count; ++j)
      greatest = std::max(greatest, keys[j]);
    if (greatest >= static_cast<int64_t>(k.tokens)) {
      Fail(SLUICE_INVALID_ARGUMENT, "keys[%td] is %d, but k has %zu tokens",
           std::find(keys, keys + key_count, greatest) - keys, greatest, k.tokens);
    }
  }

  Heads q;
  Heads k;
  Heads v;
  Heads out;
  float scale;
  float softcap;  // 0 for none
  bool causal;
  sluice_precision precision;
  const int32_t* begin;
  const int32_t* end;
  Matrix mask;  // empty for none
  const float* slopes;
  const float* sinks;
  const int32_t* keys;
  bool some_keys_negative;  // set by the backend
  // The length of `keys`, or without that list, k's tokens. It is 0 if k has none, so token 0
  // exists wherever a key does.
  size_t key_count;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_ATTENTION_H_
