// bf16 weights at fast precision, for CPUs with a bf16 dot product. That instruction takes
// two consecutive inputs in each 32-bit lane. So the float kernels can treat these weights, and the
// tokens, as f32 matrices with half as many columns. Only the multiply-add differs.

#if defined(SLUICE_CPU_SIMD_FLOATS_BF16_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_FLOATS_BF16_PAIRS_INL_H_
#undef SLUICE_CPU_SIMD_FLOATS_BF16_PAIRS_INL_H_
#else
#define SLUICE_CPU_SIMD_FLOATS_BF16_PAIRS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

class Bf16Pairs : public F32 {
 public:
  using Widened = Bf16Pairs;
  static constexpr size_t kInputsPerElement = 2;

  template <class V>
  static HWY_INLINE V MulAdd(V x, V weights, V sum) {
    const hn::DFromV<V> wide;
    const hn::Repartition<hwy::bfloat16_t, decltype(wide)> d;
    V other = hn::Zero(wide);
    sum =
        hn::ReorderWidenMulAccumulate(wide, hn::BitCast(d, x), hn::BitCast(d, weights), sum, other);
    return hn::RearrangeToOddPlusEven(sum, other);
  }

  // Calls a float kernel for this type, which counts pairs as its inputs.
  template <void (*kMultiply)(const MatmulArgs&)>
  static void OnPairs(const MatmulArgs& args) {
    MatmulArgs pairs = args;
    pairs.inputs /= 2;
    kMultiply(pairs);
  }

  static void Encode(const Matrix& floats, const Tokens& to, size_t first_col) {
    const DF d;
    const size_t lanes = hn::Lanes(d);
    const VF largest = hn::Set(d, 0x1.FEp127f);  // of bf16; above it, rounding could overflow
    for (size_t row = 0; row < floats.rows; ++row) {
      const auto* from = reinterpret_cast<const float*>(floats.Row(row));
      auto* pairs = reinterpret_cast<uint16_t*>(to.FloatAt(row, first_col / 2));
      // Both rows have room for a whole last vector.
      for (size_t col = 0; col < floats.cols; col += lanes) {
        const VF x = hn::LoadU(d, from + col);
        const auto too_large =
            hn::And(hn::IsFinite(x), hn::RebindMask(d, hn::Gt(MagnitudeBits(x), Bits(largest))));
        BF16::Store(hn::IfThenElse(too_large, hn::CopySignToAbs(largest, x), x), pairs + col);
      }
    }
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_FLOATS_BF16_PAIRS_INL_H_
