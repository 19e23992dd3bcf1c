// Finds the operands of a recurrence, and turns its states between their two layouts.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_LAYOUT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_LAYOUT_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_LAYOUT_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_LAYOUT_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/contracts/recurrence.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

HWY_INLINE float* FloatsAt(const Heads& h, size_t token, size_t head) {
  return reinterpret_cast<float*>(h.Vector(token, head));
}
HWY_INLINE float* FloatsAt(const Matrix& m, size_t row) {
  return reinterpret_cast<float*>(m.Row(row));
}

// to[col * to_pitch + row] = from[row * from_pitch + col]
HWY_MAYBE_UNUSED HWY_NOINLINE static void TransposeFloats(const float* from, size_t from_pitch,
                                                          size_t rows, size_t cols, float* to,
                                                          size_t to_pitch) {
  const size_t whole_rows = rows / kTransposedRows * kTransposedRows, whole_cols = cols / 4 * 4;
  for (size_t row = 0; row < whole_rows; row += kTransposedRows) {
    const EvenRows block{reinterpret_cast<const std::byte*>(from + row * from_pitch),
                         from_pitch * sizeof(float)};
    for (size_t col = 0; col < whole_cols; col += 4) {
      Transpose<AnyWords, 4>(block, col * sizeof(float),
                             StoreLines{to + col * to_pitch + row, to_pitch});
    }
  }
  for (size_t row = whole_cols < cols ? 0 : whole_rows; row < rows; ++row) {
    for (size_t col = row < whole_rows ? whole_cols : 0; col < cols; ++col) {
      to[col * to_pitch + row] = from[row * from_pitch + col];
    }
  }
}

// Puts `rows` rows, from `offset` in a state, in the lanes of a panel. A null state is zeros.
HWY_INLINE void LoadPanel(const float* state, size_t offset, size_t rows, size_t keys,
                          float* panel) {
  if (state == nullptr || rows < PanelWidth() || keys % 4 != 0) {
    std::fill_n(panel, RoundUp(keys, 4) * PanelWidth(), 0.0f);
  }
  if (state != nullptr) TransposeFloats(state + offset, keys, rows, keys, panel, PanelWidth());
}

HWY_INLINE void StorePanel(const float* panel, size_t rows, size_t keys, float* to) {
  TransposeFloats(panel, PanelWidth(), keys, rows, to, keys);
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_LAYOUT_INL_H_
