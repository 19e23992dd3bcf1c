// A whole token of a Qwen3-like model, as calls of the library, for tests and tools/schedule. All
// its layers share one set of weights.
#ifndef SLUICE_TESTS_SUPPORT_TRANSFORMER_H_
#define SLUICE_TESTS_SUPPORT_TRANSFORMER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/values.h"

namespace sluice::test {

struct TransformerShape {
  int layers;
  int width;
  int heads;
  int key_heads;
  int head_size;
  int hidden;
  int experts;  // 0 for a dense FFN
  int chosen;
  int words;
};

class Transformer {
 public:
  // The weights are in Q4_K, so `width` and `hidden` are multiples of 256. The cache has room for
  // `tokens`, and starts with random values.
  Transformer(Context& context, const TransformerShape& shape, int tokens);

  // Makes the calls for one token, which read `word` and `position`, and write `logits`.
  void Token(Context& context);

  void SetInput(int32_t word, int32_t position) {
    word_ = word;
    position_ = position;
    end_ = position + 1;
  }

  std::vector<float> logits;

 private:
  void Attend(Context& context);
  void Mix(Context& context);
  void Norm(Context& context, bool adds);

  const TransformerShape shape_;
  Random random_{7};
  std::vector<Values> matrices_;
  std::vector<Weights> layers_;
  std::vector<Stack> stacks_;
  Values keys_, values_;
  int32_t word_ = 0, position_ = 0, end_ = 1;
  std::vector<float> x_, normed_, branch_, qkv_, angles_, scores_, route_weights_;
  std::vector<int32_t> routes_;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_SUPPORT_TRANSFORMER_H_
