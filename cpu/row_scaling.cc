#include "cpu/row_scaling.h"

#include <algorithm>

namespace sluice::cpu {

// Calls visit(floats, count) on the f32 values in one K block of a token. It may change them.
template <class Visit>
void RowScaler::WithFloats(std::byte* block, size_t inputs, const Visit& visit) const {
  if (floats_ == EncodedFloats::kInputs) return visit(reinterpret_cast<float*>(block), inputs);
  if (floats_ == EncodedFloats::kNone) return;
  auto* int8_blocks = reinterpret_cast<Int8Block*>(block);
  const size_t count = inputs / kInt8BlockValues;
  float scales[kBlockK / kInt8BlockValues];
  for (size_t i = 0; i < count; ++i) scales[i] = int8_blocks[i].scale;
  visit(scales, count);
  for (size_t i = 0; i < count; ++i) int8_blocks[i].scale = scales[i];
}

void RowScaler::ScaleUpTinyRows(const Tokens& tokens, size_t rows, size_t inputs) const {
  for (size_t row = 0; row < rows; ++row) {
    const auto for_each_block = [&](const auto& visit) {
      for (size_t col = 0; col < inputs; col += kBlockK) {
        WithFloats(tokens.Row(row, col), std::min(kBlockK, inputs - col), visit);
      }
    };
    Magnitudes whole;
    for_each_block([&](const float* floats, size_t count) {
      const Magnitudes part = kernels_.measure(floats, count);
      whole = {whole.any_tiny || part.any_tiny, whole.any_large || part.any_large};
    });
    tokens.scaled_up[row] = whole.any_tiny && !whole.any_large;
    if (tokens.scaled_up[row]) for_each_block(kernels_.scale_up);
  }
}

void RowScaler::ScaleDown(std::byte* block, size_t inputs) const {
  WithFloats(block, inputs, kernels_.scale_down);
}

}  // namespace sluice::cpu
