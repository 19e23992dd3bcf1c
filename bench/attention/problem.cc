#include "bench/attention/problem.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <stdexcept>

#include "bench/bench.h"

namespace sluice::bench {
namespace {

using test::Values;

// Gaussian values, far more than any L3 holds, which the cases of one dtype take their caches from.
class CachePool {
 public:
  explicit CachePool(sluice_dtype dtype)
      : memory_(dtype, kBytes / Values::Bytes(dtype, kPatternValues), kPatternValues) {
    test::Random random(1);
    const Values pattern = Values::Gaussian(random, dtype, 1, kPatternValues);
    for (int64_t row = 0; row < memory_.rows(); ++row) {
      std::memcpy(memory_.Row(row), pattern.Row(0), pattern.RowBytes());
    }
  }

  uint8_t* Take(int64_t bytes) {
    const int64_t rows = (bytes + memory_.RowBytes() - 1) / memory_.RowBytes();
    if (next_row_ + rows > memory_.rows()) next_row_ = 0;
    next_row_ += rows;
    return memory_.Row(next_row_ - rows);
  }

 private:
  static constexpr int64_t kBytes = int64_t{768} << 20;
  static constexpr int64_t kPatternValues = 1 << 18;

  Values memory_;
  int64_t next_row_ = 0;
};

Values Queries(const Case& shape) {
  test::Random random(2);
  return Values::Gaussian(random, SLUICE_F32, shape.queries, kHeads * shape.size);
}

}  // namespace

std::string Case::Name() const {
  return std::string(test::Name(dtype)) + "/" + std::to_string(size) + "/" +
         std::to_string(queries) + "x" + std::to_string(keys) + (window ? "/window" : "");
}

Problem::Problem(const Case& shape)
    : Case(shape),
      q(Queries(shape)),
      out(SLUICE_F32, queries, kHeads * size),
      mask(SLUICE_F16, window ? queries : 0, keys) {
  const uint32_t hidden = test::Encode(SLUICE_F16, -INFINITY);
  for (int64_t query = 0; query < mask.rows(); ++query) {
    const int64_t last = query + keys - queries;
    for (int64_t key = 0; key < keys; ++key) {
      mask.SetBits(query, key, key <= last && key > last - kWindow ? 0 : hidden);
    }
  }
  NextCache();  // fills the pool
}

uint8_t* Problem::NextCache() const {
  static std::map<sluice_dtype, CachePool> pools;
  return pools.try_emplace(dtype, dtype).first->second.Take(2 * CacheBytes());
}

std::function<void()> OnSluice(const Problem& problem, sluice_precision precision) {
  return [&p = problem, precision] {
    AttentionOptions options;
    options.precision = precision;
    if (p.window) options.mask = &static_cast<const sluice_matrix&>(p.mask);
    const uint8_t* k = p.NextCache();
    AllThreads().Attention(HeadsView(p.q.floats(), p.queries, kHeads, p.size),
                           HeadsView(k, p.keys, kKeyHeads, p.size, 0, 0, p.dtype),
                           HeadsView(k + p.CacheBytes(), p.keys, kKeyHeads, p.size, 0, 0, p.dtype),
                           HeadsView(p.out.floats(), p.queries, kHeads, p.size), options);
  };
}

PyTorchTime TimePyTorch(const Case& shape) {
  if (std::getenv("SLUICE_PYTHON") == nullptr || shape.dtype != SLUICE_F16 || shape.window)
    return {};
  std::string command = "\"$SLUICE_PYTHON\" '" SLUICE_PYTORCH_SCRIPT "'";
  for (const int64_t number : {int64_t{AllThreads().threads()}, shape.queries, shape.keys, kHeads,
                               kKeyHeads, shape.size}) {
    command += " " + std::to_string(number);
  }
  char line[256] = {};
  FILE* pipe = popen(command.c_str(), "r");
  const bool answered = pipe != nullptr && std::fgets(line, sizeof(line), pipe) != nullptr;
  if (pipe == nullptr || pclose(pipe) != 0 || !answered)
    throw std::runtime_error(command + " failed");
  char* settings = nullptr;
  const double seconds = std::strtod(line, &settings);
  return {seconds, std::string(settings + 1, std::strcspn(settings + 1, "\n"))};
}

}  // namespace sluice::bench
