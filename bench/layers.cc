// The gated FFN, 2048 -> 8192 -> 2048, on all threads.

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "bench/bench.h"
#include "tests/support/layer.h"

namespace sluice::bench {
namespace {

using test::Values;

constexpr int64_t kWidth = 2048;
constexpr int64_t kHidden = 8192;
constexpr int64_t kWeights = 3 * kWidth * kHidden;

// As in a model, calls take turns on several layers, so that no weight is still in a cache.
class Model {
 public:
  Model(sluice_dtype dtype, sluice_storage storage) {
    constexpr int64_t kBytes = int64_t{768} << 20;
    const int64_t matrices = 3 * (kBytes / (kWeights * test::SizeOf(dtype)));
    test::Random random(1);
    const Values source = Values::Gaussian(random, dtype, kHidden, kWidth, 0.02f);
    for (int64_t i = 0; i < matrices; ++i) {
      const void* data = source.floats();
      if (storage == SLUICE_BORROW) {
        data = borrowed_.emplace_back(dtype, kHidden, kWidth).floats();
        std::memcpy(const_cast<void*>(data), source.floats(), kWeights / 3 * test::SizeOf(dtype));
      }
      const bool down = i % 3 == 2;
      weights_.emplace_back(AllThreads(),
                            View(data, down ? kWidth : kHidden, down ? kHidden : kWidth, 0, dtype),
                            nullptr, storage);
    }
  }

  void RunNextLayer(const Values& x, const Values& out) {
    AllThreads().Ffn(SLUICE_GELU, &weights_[next_], weights_[next_ + 1], weights_[next_ + 2], x,
                     out);
    next_ = (next_ + 3) % weights_.size();
  }

 private:
  std::vector<Values> borrowed_;
  std::vector<Weights> weights_;
  size_t next_ = 0;
};

std::function<void()> Prepare(sluice_dtype dtype, sluice_storage storage, int64_t rows) {
  static std::map<std::pair<sluice_dtype, sluice_storage>, Model> models;
  Model& model = models.try_emplace({dtype, storage}, dtype, storage).first->second;
  test::Random random(2);
  const auto x = std::make_shared<Values>(Values::Gaussian(random, SLUICE_F32, rows, kWidth));
  const auto out = std::make_shared<Values>(SLUICE_F32, rows, kWidth);
  return [&model, x, out] { model.RunNextLayer(*x, *out); };
}

}  // namespace

void AddLayers() {
  for (const sluice_dtype dtype : test::kFloatDtypes) {
    for (const sluice_storage storage : {SLUICE_PACK, SLUICE_BORROW}) {
      for (const int64_t rows : {1, 4, 8, 32, 512}) {
        const std::string name = std::string("ffn/") + test::Name(dtype) +
                                 (storage == SLUICE_PACK ? "/packed/" : "/borrowed/") +
                                 std::to_string(rows);
        // One row is bound by memory, and more are counted by their arithmetic.
        const int64_t amount = kWeights * (rows == 1 ? test::SizeOf(dtype) : 2 * rows);
        Add(name, static_cast<double>(amount), rows == 1 ? "bytes of weights" : "operations",
            [=] { return Prepare(dtype, storage, rows); });
      }
    }
  }
}

}  // namespace sluice::bench
