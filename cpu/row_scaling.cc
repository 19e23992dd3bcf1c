#include "cpu/row_scaling.h"

#include <algorithm>
#include <type_traits>

namespace sluice::cpu {

// Calls visit(floats, count) on each stretch of the f32 values in the first token. If `visit` takes
// a pointer that is not const, its changes are kept.
template <class Visit>
void RowScaler::WithFloats(const Tokens& token, size_t inputs, const Visit& visit) const {
  if (floats_ == EncodedFloats::kInputs) {
    for (size_t col = 0; col < inputs; col += kBlockK) {
      visit(token.FloatAt(0, col), std::min(kBlockK, inputs - col));
    }
  } else if (floats_ == EncodedFloats::kInt8Scales) {
    constexpr size_t kGathered = 256;
    float scales[kGathered];
    const size_t blocks = inputs / kInt8BlockValues;
    for (size_t first = 0; first < blocks; first += kGathered) {
      const size_t count = std::min(kGathered, blocks - first);
      const auto block = [&](size_t i) {
        return token.Int8BlockAt(0, (first + i) * kInt8BlockValues);
      };
      for (size_t i = 0; i < count; ++i) scales[i] = block(i)->scale;
      visit(scales, count);
      if constexpr (!std::is_invocable_v<Visit, const float*, size_t>) {
        for (size_t i = 0; i < count; ++i) block(i)->SetScale(scales[i]);
      }
    }
  }
}

void RowScaler::ScaleUpTinyRows(const Tokens& tokens, size_t rows, size_t inputs) const {
  for (size_t row = 0; row < rows; ++row) {
    Magnitudes whole;
    WithFloats(tokens.FromRow(row), inputs, [&](const float* floats, size_t count) {
      const Magnitudes part = kernels_.measure(floats, count);
      whole = {whole.any_tiny || part.any_tiny, whole.any_large || part.any_large};
    });
    tokens.scaled_up[row] = whole.any_tiny && !whole.any_large;
    if (!whole.any_tiny) continue;
    // Even if it stays as it is, an Int8Block with a tiny scale still needs its SetScale.
    WithFloats(tokens.FromRow(row), inputs, [&](float* floats, size_t count) {
      if (tokens.scaled_up[row]) kernels_.scale_up(floats, count);
    });
  }
}

void RowScaler::ScaleDown(const Tokens& token, size_t inputs) const {
  WithFloats(token, inputs, kernels_.scale_down);
}

}  // namespace sluice::cpu
