// The gated FFN beside ggml and oneDNN. One format and shape is in memory at a time. Its entrants
// take turns, so that a shared machine's drift reaches all alike.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/bench.h"
#include "bench/ffn/model.h"
#include "bench/ffn/results.h"
#include "bench/limits.h"
#include "bench/timer.h"
#include "tests/support/layer.h"

namespace sluice::bench {
namespace {

using test::Values;

struct Shape {
  int64_t width, hidden;
};

// Of SmolLM2 135M, Llama 3.2 1B and Llama 3 8B.
constexpr Shape kShapes[] = {{576, 1536}, {2048, 8192}, {4096, 14336}};
constexpr int64_t kRows[] = {1, 2, 4, 8, 32, 128, 512};
constexpr size_t kModelBytes = size_t{384} << 20;  // far more than a cache holds

class Contest {
 public:
  Contest(sluice_dtype dtype, Shape shape)
      : shape_(shape),
        source_{Matrix(dtype, shape.hidden, shape.width), Matrix(dtype, shape.hidden, shape.width),
                Matrix(dtype, shape.width, shape.hidden), 0},
        layer_bytes_(3 * shape.hidden * source_.up.RowBytes()) {
    source_.layers = (kModelBytes + layer_bytes_ - 1) / layer_bytes_;
    const auto sluice = [&](Context& context, sluice_storage storage, sluice_precision precision) {
      return SluiceModel(source_, context, storage, precision);
    };
    const double seconds = Seconds(
        [&] { models_[kPacked] = sluice(AllThreads(), SLUICE_PACK, SLUICE_PRECISION_FAST); });
    packing_ = static_cast<double>(source_.layers * layer_bytes_) / seconds * 1e-9;
    models_[kBorrowed] = sluice(AllThreads(), SLUICE_BORROW, SLUICE_PRECISION_FAST);
    models_[kFull] = sluice(AllThreads(), SLUICE_PACK, SLUICE_PRECISION_FULL);
    models_[kGgml] = GgmlModel(source_, GgmlLayout::kRepacked);
    models_[kGgmlPlain] = GgmlModel(source_, GgmlLayout::kPlain);
    models_[kGgmlAmx] = GgmlModel(source_, GgmlLayout::kAmx);
    models_[kOneDnn] = OneDnnModel(source_);
    if (shape.width == 2048) {
      models_[kOneThread] = sluice(OneThread(), SLUICE_PACK, SLUICE_PRECISION_FAST);
    }
  }

  void Run(Result& result, int rounds) {
    const int64_t rows = result.rows;
    const Values x = Values::Gaussian(random_, SLUICE_F32, rows, shape_.width);
    const Values out(SLUICE_F32, rows, shape_.width);
    const double amount = rows == 1 ? layer_bytes_ : 6.0 * rows * shape_.width * shape_.hidden;

    Work works[kEntrants] = {};
    for (int who = 0; who < kEntrants; ++who) {
      if (models_[who] == nullptr || (who == kOneThread && rows != 512)) continue;
      works[who] = {amount, models_[who]->Prepare(x, out)};
    }
    CheckAgreement(works, out);
    works[kLimit] = rows == 1 ? FastestRead() : MultiplyAdds();
    if (rows > 1 && test::FindBlockFormat(result.dtype) != nullptr) works[kInt8Limit] = Int8Dots();
    const bool scaling = works[kOneThread].run != nullptr;
    const Values long_x = Values::Gaussian(random_, SLUICE_F32, scaling ? 10 * rows : 0, x.cols());
    const Values long_out(SLUICE_F32, long_x.rows(), x.cols());
    if (scaling) works[kTenfold] = {10 * amount, models_[kPacked]->Prepare(long_x, long_out)};

    // Short samples are the noisiest, and the cheapest to repeat.
    if (rows <= 32) rounds *= 3;
    std::vector<double> rates[kEntrants];
    for (int round = 0; round < rounds; ++round) {
      for (int who = 0; who < kEntrants; ++who) {
        if (works[who].run == nullptr || (who == kTenfold && round != rounds / 2)) continue;
        rates[who].push_back(Rate(works[who]));
      }
    }
    for (int who = 0; who < kEntrants; ++who) {
      std::sort(rates[who].begin(), rates[who].end());
      if (!rates[who].empty()) result.rates[who] = rates[who][rates[who].size() / 2];
    }
    result.rates[kGgml] =
        std::max({result.rates[kGgml], result.rates[kGgmlPlain], result.rates[kGgmlAmx]});
    result.packing = packing_;
  }

 private:
  Values Matrix(sluice_dtype dtype, int64_t rows, int64_t cols) {
    return Values::Gaussian(random_, dtype, rows, cols, 1 / std::sqrt(static_cast<float>(cols)));
  }

  // With Sluice at full precision, which the tests hold to float64.
  static void CheckAgreement(const Work (&works)[kEntrants], const Values& out) {
    works[kFull].run();
    const Values expected = out.As(SLUICE_F32);
    for (int who = 0; who < kEntrants; ++who) {
      if (works[who].run == nullptr || who == kFull) continue;
      std::fill_n(out.Row(0), out.rows() * out.RowBytes(), 0);
      works[who].run();
      for (int64_t row = 0; row < out.rows(); ++row) {
        const double distance = test::Distance(RowOf(out, row), RowOf(expected, row));
        if (distance <= test::kInt8LayerBound) continue;
        throw std::runtime_error("column " + std::to_string(who + 1) + " disagrees by " +
                                 std::to_string(distance));
      }
    }
  }

  test::Random random_{1};
  Shape shape_;
  Source source_;
  size_t layer_bytes_;
  double packing_;
  std::unique_ptr<Model> models_[kEntrants];
};

void RunAll(const std::regex& filter, int rounds) {
  std::printf("%s, %d threads; %s\n", AllThreads().backend(), AllThreads().threads(),
              DescribeGgml().c_str());
  PrintHeader();
  std::vector<sluice_dtype> dtypes(std::begin(test::kFloatDtypes), std::end(test::kFloatDtypes));
  for (const test::BlockFormat& format : test::kBlockFormats) dtypes.push_back(format.dtype);

  std::vector<Result> results;
  for (const sluice_dtype dtype : dtypes) {
    for (const Shape shape : kShapes) {
      const test::BlockFormat* blocks = test::FindBlockFormat(dtype);
      if (blocks != nullptr && shape.width % blocks->values != 0) continue;
      std::unique_ptr<Contest> contest;
      for (const int64_t rows : kRows) {
        Result result{dtype, std::to_string(shape.width) + "x" + std::to_string(shape.hidden),
                      rows};
        const std::string name = test::Name(dtype) + ("/" + result.shape + "/");
        if (!std::regex_search(name + std::to_string(rows), filter)) continue;
        if (contest == nullptr) contest = std::make_unique<Contest>(dtype, shape);
        contest->Run(result, rounds);
        PrintResult(results.emplace_back(result));
      }
    }
  }
  if (results.empty()) throw std::invalid_argument("no name like Q4_0/2048x8192/512 matches");
  PrintSummary(results);
}

}  // namespace
}  // namespace sluice::bench

int main(int argc, char** argv) {
  const int rounds = argc > 2 ? std::atoi(argv[2]) : 3;
  if (argc > 3 || rounds < 1 || rounds > 1000) {
    std::fprintf(stderr, "usage: sluice_bench_ffn [REGEX [ROUNDS]], with 1 to 1000 rounds\n");
    return 2;
  }
  try {
    sluice::bench::RunAll(std::regex(argc > 1 ? argv[1] : "", std::regex::icase), rounds);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice_bench_ffn: %s\n", error.what());
    return 1;
  }
}
