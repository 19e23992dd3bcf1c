#include "tests/support/values.h"

#include <algorithm>
#include <cmath>

namespace sluice::test {
namespace {

struct Layout {
  int fraction_bits;
  int min_exponent;
  uint32_t infinity;
};

Layout LayoutOf(sluice_dtype dtype) {
  if (dtype == SLUICE_F8_E4M3) return {3, -6, 0x7F};  // whose only special value is NaN
  return dtype == SLUICE_F16 ? Layout{10, -14, 0x7C00} : Layout{7, -126, 0x7F80};
}

}  // namespace

const char* Name(sluice_dtype dtype) {
  if (const BlockFormat* format = FindBlockFormat(dtype)) return format->name;
  if (dtype == SLUICE_F32) return "f32";
  if (dtype == SLUICE_F8_E4M3) return "F8_E4M3";
  return dtype == SLUICE_F16 ? "f16" : "bf16";
}

uint32_t Encode(sluice_dtype dtype, float value) {
  if (dtype == SLUICE_F32) return BitCast<uint32_t>(value);
  const Layout layout = LayoutOf(dtype);
  const uint32_t sign = std::signbit(value) ? 1 << (8 * SizeOf(dtype) - 1) : 0;
  if (std::isnan(value)) return dtype == SLUICE_F8_E4M3 ? 0x7F : 0x7FFF;
  if (std::isinf(value)) return sign | layout.infinity;
  const int exponent = std::max(std::ilogb(value), layout.min_exponent);
  const double units =
      std::rint(std::ldexp(std::fabs(double{value}), layout.fraction_bits - exponent));
  // The leading bit of `units`, and any carry out of it, add to the exponent field.
  const uint32_t magnitude =
      ((exponent - layout.min_exponent) << layout.fraction_bits) + static_cast<uint32_t>(units);
  return sign | std::min(magnitude, layout.infinity);
}

Values::Values(sluice_dtype dtype, int64_t rows, int64_t cols, int64_t padding)
    : view_{nullptr, rows, cols, Bytes(dtype, cols) + padding * SizeOf(dtype), dtype, SLUICE_HOST} {
  if (rows == 0 || cols == 0) return;
  const size_t page = PageBytes();
  const size_t bytes = rows * view_.row_bytes - padding * SizeOf(dtype);
  const size_t usable = (bytes + page - 1) / page * page;
  mapping_ = ReservePages(usable + page);
  Protect(mapping_.get(), usable, true);
  std::memset(mapping_.get(), 0xFF, usable);
  view_.data = mapping_.get() + usable - bytes;
}

Values Values::Gaussian(Random& random, sluice_dtype dtype, int64_t rows, int64_t cols, float scale,
                        int64_t padding) {
  Values values(dtype, rows, cols, padding);
  const BlockFormat* format = FindBlockFormat(dtype);
  for (int64_t row = 0; row < rows; ++row) {
    if (format != nullptr) {
      for (int64_t at = 0; at < values.RowBytes(); at += format->bytes) {
        FillBlock(random, *format, values.Row(row) + at, scale);
      }
    } else {
      for (int64_t col = 0; col < cols; ++col) values.Set(row, col, random.Gaussian() * scale);
    }
  }
  return values;
}

Values Values::As(sluice_dtype dtype, int64_t padding) const {
  Values copy(dtype, rows(), cols(), padding);
  for (int64_t row = 0; row < rows(); ++row) {
    for (int64_t col = 0; col < cols(); ++col) copy.Set(row, col, Get(row, col));
  }
  return copy;
}

int64_t Values::Bytes(sluice_dtype dtype, int64_t cols) {
  const BlockFormat* format = FindBlockFormat(dtype);
  return format != nullptr ? cols / format->values * format->bytes : cols * SizeOf(dtype);
}

float Values::Get(int64_t row, int64_t col) const {
  if (dtype() == SLUICE_F32) return reinterpret_cast<const float*>(Row(row))[col];
  const BlockFormat* format = FindBlockFormat(dtype());
  if (format == nullptr) return Decode(dtype(), Bits(row, col));
  return DecodeInBlock(dtype(), Row(row) + Bytes(dtype(), col), col % format->values);
}

std::byte* Values::At(int64_t row, int64_t col) const {
  return reinterpret_cast<std::byte*>(Row(row)) + Bytes(dtype(), col);
}

sluice_matrix Values::Slice(int64_t row, int64_t rows, int64_t col, int64_t cols) const {
  return {At(row, col), rows, cols, view_.row_bytes, dtype(), SLUICE_HOST};
}

uint32_t Values::Bits(int64_t row, int64_t col) const {
  if (dtype() == SLUICE_F32) return BitCast<uint32_t>(*reinterpret_cast<float*>(At(row, col)));
  if (dtype() == SLUICE_F8_E4M3) return std::to_integer<uint32_t>(*At(row, col));
  return *reinterpret_cast<uint16_t*>(At(row, col));
}

void Values::SetBits(int64_t row, int64_t col, uint32_t bits) {
  if (dtype() == SLUICE_F32) {
    *reinterpret_cast<float*>(At(row, col)) = BitCast<float>(bits);
  } else if (dtype() == SLUICE_F8_E4M3) {
    *At(row, col) = static_cast<std::byte>(bits);
  } else {
    *reinterpret_cast<uint16_t*>(At(row, col)) = static_cast<uint16_t>(bits);
  }
}

bool Values::UntouchedFrom(int64_t col) const {
  if (view_.data == nullptr) return true;
  for (int64_t row = 0; row < rows(); ++row) {
    const std::byte* begin = At(row, col);
    const std::byte* end = row + 1 < rows() ? At(row + 1, 0) : At(row, cols());
    if (std::any_of(begin, end, [](std::byte b) { return b != std::byte{0xFF}; })) return false;
  }
  return true;
}

}  // namespace sluice::test
