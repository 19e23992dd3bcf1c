// Packed bf16 weights at fast precision, for CPUs with a bf16 dot product. That instruction takes
// two consecutive inputs in each 32-bit lane. So the float kernels can treat these weights, and the
// tokens, as f32 matrices with half as many columns. Only the multiply-add differs.

#if defined(SLUICE_CPU_SIMD_BF16_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BF16_PAIRS_INL_H_
#undef SLUICE_CPU_SIMD_BF16_PAIRS_INL_H_
#else
#define SLUICE_CPU_SIMD_BF16_PAIRS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "cpu/contracts/matmul.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/packed_floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

class Bf16Pairs : public F32 {
 public:
  using Widened = Bf16Pairs;

  static HWY_INLINE VF MulAdd(VF x, VF weights, VF sum) {
    const hn::Repartition<hwy::bfloat16_t, DF> d;
    VF other = hn::Zero(DF());
    sum =
        hn::ReorderWidenMulAccumulate(DF(), hn::BitCast(d, x), hn::BitCast(d, weights), sum, other);
    return hn::RearrangeToOddPlusEven(sum, other);
  }

  static void Pack(const Matrix& rows, std::byte* panel) {
    PackedFloats<F32>::Pack(AsPairs(rows), panel);
  }
  static void Unpack(const std::byte* panel, const Matrix& rows) {
    PackedFloats<F32>::Unpack(panel, AsPairs(rows));
  }
  static void Multiply(const MatmulArgs& args) {
    MatmulArgs pairs = args;
    pairs.inputs /= 2;
    PackedFloats<Bf16Pairs>::Multiply(pairs);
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

 private:
  static Matrix AsPairs(const Matrix& m) { return {m.data, m.rows, m.cols / 2, m.stride}; }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BF16_PAIRS_INL_H_
