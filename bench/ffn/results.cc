#include "bench/ffn/results.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <functional>
#include <set>

#include "tests/support/values.h"

namespace sluice::bench {
namespace {

using Filter = std::function<bool(const Result&)>;

// Figures from several shapes, to be combined by their geometric mean.
class Figures {
 public:
  void Add(double figure) {
    if (figure > 0 && std::isfinite(figure)) logs_.push_back(std::log(figure));
  }
  double Mean() const {
    double sum = 0;
    for (const double log : logs_) sum += log;
    return logs_.empty() ? 0 : std::exp(sum / static_cast<double>(logs_.size()));
  }
  double Least() const {
    return logs_.empty() ? 0 : std::exp(*std::min_element(logs_.begin(), logs_.end()));
  }

 private:
  std::vector<double> logs_;
};

class Summary {
 public:
  explicit Summary(const std::vector<Result>& results) : results_(results) {
    for (const Result& result : results) {
      if (dtypes_.empty() || dtypes_.back() != result.dtype) dtypes_.push_back(result.dtype);
      rows_.insert(result.rows);
    }
  }

  // Rates, each with its ratio to `peer`.
  void Table(const char* name, Entrant who, Entrant peer) const {
    std::printf("\n%s:\n\n| Weights |", name);
    for (const int64_t rows : rows_) std::printf(" %" PRId64 "%s |", rows, rows == 1 ? " row" : "");
    std::printf("\n|");
    for (size_t i = 0; i <= rows_.size(); ++i) std::printf(" --- |");
    for (const sluice_dtype dtype : dtypes_) {
      std::printf("\n| %s |", test::Name(dtype));
      for (const int64_t rows : rows_) {
        const Filter cell = [&](const Result& r) { return r.dtype == dtype && r.rows == rows; };
        const double rate = Of(cell, [&](const Result& r) { return r.rates[who]; }).Mean();
        std::printf(" %.*f", rows == 1 ? 1 : 0, rate);
        if (const double ratio = Ratios(cell, who, peer).Mean()) std::printf(" (%.2f×)", ratio);
        std::printf(" |");
      }
    }
    if (who == kBorrowed) {
      std::printf("\n| Read bandwidth, and f32 FMA peak |");
      for (const int64_t rows : rows_) {
        const Filter column = [&](const Result& r) { return r.rows == rows; };
        std::printf(" %.*f |", rows == 1 ? 1 : 0,
                    Of(column, [](const Result& r) { return r.rates[kLimit]; }).Mean());
      }
    }
    std::printf("\n");
  }

  void Targets() const {
    const auto at = [](int64_t rows) { return [=](const Result& r) { return r.rows == rows; }; };
    const Filter any = [](const Result&) { return true; };
    const Filter blocks = [](const Result& r) { return r.rows == 512 && IsBlocks(r); };
    const Filter floats = [](const Result& r) { return r.rows == 512 && !IsBlocks(r); };
    const Filter f32 = [](const Result& r) { return r.rows == 512 && r.dtype == SLUICE_F32; };

    std::printf("\n| Measure | Measured | Target | |\n| --- | --- | --- | --- |\n");
    Target("512 rows, block formats, over ggml", Ratios(blocks, kBorrowed, kGgml).Mean(), 2);
    Target("the same, least of any format", ByFormat(blocks, kBorrowed, kGgml).Least(), 1.4);
    const Filter common = [](const Result& r) {
      return r.rows == 512 &&
             (r.dtype == SLUICE_Q4_0 || r.dtype == SLUICE_Q8_0 || r.dtype == SLUICE_Q4_K);
    };
    Target("512 rows, over the int8 peak, least of Q4_0, Q8_0 and Q4_K",
           ByFormat(common, kBorrowed, kInt8Limit).Least(), 0.45);
    Target("512 rows, packed floats, over ggml", Ratios(floats, kPacked, kGgml).Mean(), 1.5);
    Target("512 rows, packed f32, over the FMA peak", Ratios(f32, kPacked, kLimit).Mean(), 0.8);
    Target("512 rows, packed f32, over oneDNN", Ratios(f32, kPacked, kOneDnn).Mean(), 1);
    Target("8 rows, over ggml", Ratios(at(8), kBorrowed, kGgml).Mean(), 1.4);
    const Filter streamed = [](const Result& r) {
      const test::BlockFormat* format = test::FindBlockFormat(r.dtype);
      return r.rows == 1 && (format == nullptr || 8 * format->bytes >= 4 * format->values);
    };
    Target("1 row, 4 bits and more, over read bandwidth",
           Ratios(streamed, kBorrowed, kLimit).Mean(), 0.85);
    Target("the same, least of any format", ByFormat(streamed, kBorrowed, kLimit).Least(), 0.85);
    const auto nearer_goal = [](const Result& r) {
      if (r.rates[kGgml] == 0) return 0.0;
      return r.rates[kBorrowed] / std::min(1.15 * r.rates[kGgml], 0.9 * r.rates[kLimit]);
    };
    Target(
        "1 row, over the lower of 1.15 times ggml and 90% of that bandwidth, least of any format",
        ByFormat(at(1), nearer_goal).Least(), 1);
    Figures cells;
    for (const int64_t rows : rows_) cells.Add(ByFormat(at(rows), kBorrowed, kGgml).Least());
    Target("over ggml, least of any format and rows", cells.Least(), 1);
    Target("512 rows, all threads over one", Ratios(any, kPacked, kOneThread).Mean(), 1.85);
    Target("5,120 rows over 512, in rate", Ratios(any, kTenfold, kPacked).Mean(), 10 / 10.5);
    Target("packing, least GB/s", Of(any, [](const Result& r) { return r.packing; }).Least(), 1);
  }

 private:
  static bool IsBlocks(const Result& r) { return test::FindBlockFormat(r.dtype) != nullptr; }

  static void Target(const char* what, double measured, double least) {
    if (measured == 0) return;
    std::printf("| %s | %.2f | >= %.2f | %s |\n", what, measured, least,
                measured >= least ? "met" : "missed");
  }

  Figures Of(const Filter& filter, const std::function<double(const Result&)>& figure) const {
    Figures figures;
    for (const Result& result : results_) {
      if (filter(result)) figures.Add(figure(result));
    }
    return figures;
  }

  Figures Ratios(const Filter& filter, Entrant who, Entrant peer) const {
    return Of(filter, [&](const Result& r) { return r.rates[who] / r.rates[peer]; });
  }

  Figures ByFormat(const Filter& filter, const std::function<double(const Result&)>& figure) const {
    Figures means;
    for (const sluice_dtype dtype : dtypes_) {
      means.Add(Of([&](const Result& r) { return r.dtype == dtype && filter(r); }, figure).Mean());
    }
    return means;
  }

  Figures ByFormat(const Filter& filter, Entrant who, Entrant peer) const {
    return ByFormat(filter, [&](const Result& r) { return r.rates[who] / r.rates[peer]; });
  }

  const std::vector<Result>& results_;
  std::vector<sluice_dtype> dtypes_;
  std::set<int64_t> rows_;
};

}  // namespace

void PrintHeader() {
  std::printf("%-7s %-10s %4s", "", "shape", "rows");
  for (const char* name : {"packed", "borrowed", "full", "ggml", "unpacked", "AMX", "oneDNN",
                           "limit", "int8", "1 thread", "10x rows", "packing"}) {
    std::printf(" %8s", name);
  }
  std::printf("\n");
}

void PrintResult(const Result& result) {
  std::printf("%-7s %-10s %4" PRId64, test::Name(result.dtype), result.shape.c_str(), result.rows);
  for (const double rate : result.rates)
    rate == 0 ? std::printf(" %8s", "") : std::printf(" %8.1f", rate);
  std::printf(" %8.1f\n", result.packing);
  std::fflush(stdout);
}

void PrintSummary(const std::vector<Result>& results) {
  const Summary summary(results);
  summary.Table("Packed", kPacked, kGgml);
  summary.Table("Borrowed", kBorrowed, kGgml);
  summary.Table("Packed, at full precision", kFull, kGgml);
  summary.Targets();
}

}  // namespace sluice::bench
