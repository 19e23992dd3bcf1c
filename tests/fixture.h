// What every suite shares: a context for each backend in the list, and comparisons.
#ifndef SLUICE_TESTS_FIXTURE_H_
#define SLUICE_TESTS_FIXTURE_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "backend/activation_list.h"
#include "sluice/sluice.hpp"
#include "tests/support/exact.h"
#include "tests/support/layer.h"
#include "tests/support/values.h"

namespace sluice::test {

inline bool IsGpu(const std::string& backend) { return backend.rfind("cuda", 0) == 0; }

// For a promise that only the CPU backends make.
#define SLUICE_CPU_ONLY() \
  if (IsGpu(backend())) GTEST_SKIP() << "this is about the CPU"

class OnEveryBackend : public testing::TestWithParam<std::string> {
 protected:
  static const std::string& backend() { return GetParam(); }

  Values Activate(sluice_activation f, const Values& x) {
    Values out(x.dtype(), x.rows(), x.cols());
    context.Activate(f, x, out);
    return out;
  }

  float Activate(sluice_activation f, float x) {
    context.Activate(f, View(&x, 1, 1), View(&x, 1, 1));
    return x;
  }

  Context context{backend(), 2};
  Random random{2026};
};

inline std::string BackendLabel(const testing::TestParamInfo<std::string>& info) {
  std::string label = info.param;
  std::replace(label.begin(), label.end(), ':', '_');
  return label;
}

// Declares a suite whose tests each run on every backend.
#define SLUICE_SUITE_OF(Suite, Fixture) \
  class Suite : public Fixture {};      \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(Backends()), BackendLabel)
#define SLUICE_SUITE(Suite) SLUICE_SUITE_OF(Suite, OnEveryBackend)

// Any two NaNs count as the same.
inline testing::AssertionResult SameBits(const Values& actual, const Values& expected) {
  if (actual.rows() != expected.rows() || actual.cols() != expected.cols()) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  for (int64_t row = 0; row < actual.rows(); ++row) {
    for (int64_t col = 0; col < actual.cols(); ++col) {
      if (actual.Bits(row, col) == expected.Bits(row, col)) continue;
      if (std::isnan(actual.Get(row, col)) && std::isnan(expected.Get(row, col))) continue;
      return testing::AssertionFailure()
             << Name(actual.dtype()) << " [" << row << ", " << col << "] of " << actual.rows()
             << " x " << actual.cols() << " is " << actual.Get(row, col) << ", not "
             << expected.Get(row, col);
    }
  }
  return testing::AssertionSuccess();
}

// A dense copy of part of `values`.
inline Values Crop(const Values& values, int64_t first_row, int64_t rows, int64_t first_col,
                   int64_t cols) {
  Values part(values.dtype(), rows, cols);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      part.SetBits(row, col, values.Bits(first_row + row, first_col + col));
    }
  }
  return part;
}

// Copies `part` into `values`, with its corner at [first_row, first_col].
inline void Paste(const Values& part, Values& values, int64_t first_row, int64_t first_col) {
  for (int64_t row = 0; row < part.rows(); ++row) {
    for (int64_t col = 0; col < part.cols(); ++col) {
      values.SetBits(first_row + row, first_col + col, part.Bits(row, col));
    }
  }
}

inline Values OneRow(const std::vector<float>& numbers, sluice_dtype dtype = SLUICE_F32) {
  Values values(dtype, 1, static_cast<int64_t>(numbers.size()));
  for (int64_t col = 0; col < values.cols(); ++col) values.Set(0, col, numbers[col]);
  return values;
}

// All 65,536 values of a 16-bit dtype.
inline Values EveryValue(sluice_dtype dtype) {
  Values values(dtype, 1, 1 << 16);
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) values.SetBits(0, bits, bits);
  return values;
}

// Whether the call that returned `status` was refused as `expected`, with `words` in its message.
inline testing::AssertionResult Refused(sluice_status status, const std::string& words,
                                        sluice_status expected = SLUICE_INVALID_ARGUMENT) {
  const std::string message = sluice_last_error();
  if (status == expected && message.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ", last error: " << message;
}

}  // namespace sluice::test

#endif  // SLUICE_TESTS_FIXTURE_H_
