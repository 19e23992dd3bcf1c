// Builds ggml's attention in each of its forms, with operands laid out as llama.cpp has them.
#ifndef SLUICE_TESTS_GGML_ATTENTION_H_
#define SLUICE_TESTS_GGML_ATTENTION_H_

#include <cmath>
#include <vector>

#include "tests/ggml/graph.h"

namespace sluice::test {

// That of fast precision, in docs/numerics.md.
inline constexpr double kAttentionBound = 2e-2;

struct Attention {
  ggml_tensor* Build(Graph& g, ggml_tensor* q = nullptr) const {
    if (q == nullptr) q = g.Input(size, heads, queries, streams);
    const int64_t caches = key_lists.empty() ? streams : 1;
    ggml_tensor* k = Cache(g, k_type, size, caches);
    ggml_tensor* v = v_within_k ? ggml_view_4d(g, k, v_size, tokens, key_heads, caches, k->nb[1],
                                               k->nb[2], k->nb[3], 0)
                                : Cache(g, v_type, v_size, caches);
    q = ggml_permute(g, q, 0, 2, 1, 3);
    ggml_tensor* mask = mask_heads > 0 ? Mask(g) : nullptr;
    ggml_tensor* result =
        key_lists.empty() ? ggml_flash_attn_ext(g, q, k, v, mask, scale, max_bias, softcap)
                          : ggml_flash_attn_ext_rows(g, q, k, v, mask, g.Indices(key_lists, Keys()),
                                                     scale, max_bias, softcap);
    if (sinks) ggml_flash_attn_ext_add_sinks(result, ggml_scale(g, g.Input(heads, 1), 3));
    ggml_prec_set_acc(result, GGML_PREC_F32);
    return result;
  }

  int64_t size = 64, v_size = 64;
  int64_t heads = 6, key_heads = 2;
  int64_t queries = 5, tokens = 100, streams = 1;
  ggml_type k_type = GGML_TYPE_F16, v_type = GGML_TYPE_F16;
  bool v_within_k = false;  // as in DeepSeek's latent attention
  int64_t mask_heads = 1;   // 0 for no mask
  int64_t mask_streams = 1;
  int64_t mask_padding = 0;  // rows past the last query
  int64_t window = 60;       // keys that a query sees, up to its own
  float scale = 0.1f, max_bias = 0, softcap = 0;
  bool sinks = false;
  std::vector<int32_t> key_lists;  // one for each stream, end to end

 private:
  int64_t Keys() const {
    return key_lists.empty() ? tokens : static_cast<int64_t>(key_lists.size()) / streams;
  }

  // The first tokens of a larger [stream][token][head] cache.
  ggml_tensor* Cache(Graph& g, ggml_type type, int64_t values, int64_t caches) const {
    ggml_tensor* all = g.Leaf(type, values, key_heads, tokens + 3, caches);
    return ggml_view_4d(g, all, values, tokens, key_heads, caches, all->nb[2], all->nb[1],
                        all->nb[3], 0);
  }

  // A causal window, shifted for each mask head and stream so that no two are alike. Visible keys
  // get a bias that falls with distance, as for ALiBi.
  ggml_tensor* Mask(Graph& g) const {
    const int64_t rows = queries + mask_padding;
    std::vector<float> values;
    for (int64_t matrix = 0; matrix < mask_heads * mask_streams; ++matrix) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < Keys(); ++j) {
          const int64_t distance = i + Keys() - queries - 3 * matrix - j;
          const bool padding = !key_lists.empty() && key_lists[matrix * Keys() + j] < 0;
          const bool visible = distance >= 0 && distance < window && !padding;
          values.push_back(visible ? -0.125f * static_cast<float>(distance) : -INFINITY);
        }
      }
    }
    return g.Leaf(GGML_TYPE_F16, Keys(), rows, mask_heads, mask_streams, values.data());
  }
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_GGML_ATTENTION_H_
