// RMS and layer norms. A row is the work of one thread, and takes a few passes in its cache.
//
// A layer norm first finds a rough mean. The moments about that give the rest of the mean, and a
// variance with no cancellation.

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "cpu/rows/pieces.h"
#include "cpu/rows/steps.h"

namespace sluice::cpu {
namespace {

class NormedRow {
 public:
  NormedRow(const Target& target, const Norm& norm, size_t row)
      : target_(target), kernels_(*target.rows), norm_(norm), row_(row) {}

  void Run() {
    if (!norm_.sum.Empty()) StoreSum();
    const auto count = static_cast<double>(norm_.x.cols);
    const float centre = norm_.centred ? static_cast<float>(MomentsAbout(0).sum / count) : 0;
    const Moments moments = MomentsAbout(centre);
    const double correction = norm_.centred ? moments.sum / count : 0;
    const double spread = moments.squares / count - correction * correction + norm_.epsilon;
    // Otherwise squares have overflowed or underflowed in f32.
    if (!(spread >= 0x1p-100 && std::isfinite(spread))) return RunInDoubles();
    const auto factor = static_cast<float>(1 / std::sqrt(spread));
    Store([&](size_t col, const float* x, float* out, size_t cols) {
      const auto from = [&](const float* all) { return all != nullptr ? all + col : nullptr; };
      kernels_.normalise(
          x, {centre, static_cast<float>(correction), factor, from(norm_.weight), from(norm_.bias)},
          out, cols);
    });
  }

 private:
  Matrix PieceOf(const Matrix& m, size_t col) const {
    return m.Rows(row_, 1).Cols(col, std::min(kPieceCols, m.cols - col));
  }

  // Calls visit(first column, values, count) for each piece of what is normalised.
  template <class Visit>
  void Read(const Visit& visit) const {
    for (size_t col = 0; col < norm_.x.cols; col += kPieceCols) {
      const Matrix piece = PieceOf(has_sum_ ? norm_.sum : norm_.x, col);
      Floats x(target_, piece);
      const float* values = x.Read();
      alignas(kCacheLine) float sum[kPieceCols];
      if (!has_sum_ && !norm_.residual.Empty()) {
        kernels_.add(values, Floats(target_, PieceOf(norm_.residual, col)).Read(), sum, piece.cols);
        values = sum;
      }
      visit(col, values, piece.cols);
    }
  }

  // Calls compute(first column, values, out, count) for each piece.
  template <class Compute>
  void Store(const Compute& compute) const {
    Read([&](size_t col, const float* x, size_t cols) {
      Floats out(target_, PieceOf(norm_.out, col));
      compute(col, x, out.data(), cols);
      out.Write();
    });
  }

  void StoreSum() {
    for (size_t col = 0; col < norm_.x.cols; col += kPieceCols) {
      const Matrix piece = PieceOf(norm_.sum, col);
      Floats x(target_, PieceOf(norm_.x, col)), y(target_, PieceOf(norm_.residual, col));
      Floats sum(target_, piece);
      kernels_.add(x.Read(), y.Read(), sum.data(), piece.cols);
      sum.Write();
    }
    has_sum_ = true;
  }

  Moments MomentsAbout(float centre) const {
    constexpr size_t kSpan = 512;  // so that rounding error does not grow with the row
    Moments all{0, 0};
    Read([&](size_t /*col*/, const float* x, size_t cols) {
      for (size_t i = 0; i < cols; i += kSpan) {
        const Moments part = kernels_.moments(x + i, centre, std::min(kSpan, cols - i));
        all = {all.sum + part.sum, all.squares + part.squares};
      }
    });
    return all;
  }

  void RunInDoubles() const {
    const auto mean_of = [&](const auto& term) {
      double sum = 0;
      Read([&](size_t /*col*/, const float* x, size_t cols) {
        for (size_t i = 0; i < cols; ++i) sum += term(x[i]);
      });
      return sum / static_cast<double>(norm_.x.cols);
    };
    const double mean = norm_.centred ? mean_of([](double x) { return x; }) : 0;
    const double variance = mean_of([&](double x) { return (x - mean) * (x - mean); });
    const double factor = 1 / std::sqrt(variance + norm_.epsilon);
    Store([&](size_t col, const float* x, float* out, size_t cols) {
      for (size_t i = 0; i < cols; ++i) {
        double value = (x[i] - mean) * factor;
        if (norm_.weight != nullptr) value *= norm_.weight[col + i];
        if (norm_.bias != nullptr) value += norm_.bias[col + i];
        out[i] = static_cast<float>(value);
      }
    });
  }

  const Target& target_;
  const RowKernels& kernels_;
  const Norm& norm_;
  const size_t row_;
  bool has_sum_ = false;  // `sum` has been written, perhaps over x or the residual
};

}  // namespace

void RunNorm(Queue& queue, const Norm& norm) {
  queue.ForEach(norm.x.rows, norm.x.cols,
                [=, &target = queue.target](size_t row) { NormedRow(target, norm, row).Run(); });
}

}  // namespace sluice::cpu
