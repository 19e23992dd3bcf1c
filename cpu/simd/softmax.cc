// Softmax of one row, in three passes: the maximum, the weights and their sum, the division.

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/softmax.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/contracts/softmax.h"
#include "cpu/simd/floats-inl.h"
#include "cpu/simd/softmax_formula-inl.h"
#include "cpu/simd/subnormals-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {
namespace {

// Lanes are added to a double this often, so that rounding error does not grow with the row.
constexpr size_t kSumSpan = 1024;

// Weights are never negative, so this marks a masked column for the last pass, even in a NaN row.
constexpr float kMaskedWeight = -1;

// Returns the weights for the sum, and stores them for the last pass.
HWY_INLINE VF Weigh(const LogitScale& scale, VF x, VF top, float* weights) {
  const DF d;
  const VF weight = Weight(d, scale, Score(d, scale, x), top);
  const auto masked = hn::Eq(x, hn::Set(d, kMasked));
  hn::StoreU(hn::IfThenElse(masked, hn::Set(d, kMaskedWeight), weight), d, weights);
  return hn::IfThenZeroElse(masked, weight);
}

HWY_INLINE VF Probability(const float* weights, VF inverse_sum) {
  const VF weight = hn::LoadU(DF(), weights);
  return hn::IfThenZeroElse(hn::Lt(weight, hn::Zero(DF())), hn::Mul(weight, inverse_sum));
}

// Loads a vector. With kZeroTiny, it gives zeros for tiny inputs, which would take assists.
template <class Type, bool kZeroTiny>
HWY_INLINE VF LoadInputs(const typename Type::T* from) {
  const VF x = Type::Load(DF(), from);
  return kZeroTiny ? ZeroWhere(IsBelow(x, kTinyExponent), x) : x;
}

template <class Type, bool kZeroTiny, class T = typename Type::T>
HWY_NOINLINE void ComputeRow(const T* x, T* out, size_t count, LogitScale scale, float* weights) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  const size_t whole = count - count % lanes;

  // What is left of the row after whole vectors is padded with masked columns.
  T tail[kMaxLanes] = {};
  float tail_weights[kMaxLanes];
  std::memcpy(tail, x + whole, (count - whole) * sizeof(T));
  const VF last = hn::IfThenElse(hn::FirstN(d, count - whole), LoadInputs<Type, kZeroTiny>(tail),
                                 hn::Set(d, kMasked));

  // A NaN may or may not reach the maximum; it always reaches the sum.
  VF max = last;
  HWY_UNROLL(4)
  for (size_t i = 0; i < whole; i += lanes) max = hn::Max(max, LoadInputs<Type, kZeroTiny>(x + i));
  const VF top = Score(d, scale, hn::MaxOfLanes(d, max));

  double sum = hn::ReduceSum(d, Weigh(scale, last, top, tail_weights));
  for (size_t first = 0; first < whole; first += kSumSpan) {
    VF partial = hn::Zero(d);
    for (size_t i = first; i < HWY_MIN(first + kSumSpan, whole); i += lanes) {
      partial =
          hn::Add(partial, Weigh(scale, LoadInputs<Type, kZeroTiny>(x + i), top, weights + i));
    }
    sum += hn::ReduceSum(d, partial);
  }

  const VF inverse_sum = hn::Set(d, sum == 0 ? 0 : static_cast<float>(1 / sum));
  for (size_t i = 0; i < whole; i += lanes)
    Type::Store(Probability(weights + i, inverse_sum), out + i);
  Type::Store(Probability(tail_weights, inverse_sum), tail);
  std::memcpy(out + whole, tail, (count - whole) * sizeof(T));
}

// Checks a sample of the row: checking all of it would slow ordinary rows by more than 5%.
template <class Type>
HWY_INLINE bool SeemsToHaveTinyInputs(const typename Type::T* x, size_t count) {
  constexpr size_t kVectorsPerSample = 15;
  const DF d;
  MF found = hn::MaskFalse(d);
  for (size_t i = 0; i + hn::Lanes(d) <= count; i += kVectorsPerSample * hn::Lanes(d)) {
    found = hn::Or(found, IsNonzeroBelow(Type::Load(d, x + i), kTinyExponent));
  }
  return !hn::AllFalse(d, found);
}

template <class Type>
void SoftmaxRow(const void* x_elements, void* out_elements, size_t count, LogitScale scale,
                float* weights) {
  const auto* x = static_cast<const typename Type::T*>(x_elements);
  auto* out = static_cast<typename Type::T*>(out_elements);
  if constexpr (HWY_ARCH_X86 && !hwy::IsSame<Type, F16>()) {
    // A tiny input gives the same weight as a zero does, unless the scale is huge.
    const float slope = scale.inverse_cap == 0 ? scale.factor : scale.before_cap;
    if (HWY_UNLIKELY(SeemsToHaveTinyInputs<Type>(x, count)) && slope <= 0x1p32f) {
      return ComputeRow<Type, true>(x, out, count, scale, weights);
    }
  }
  ComputeRow<Type, false>(x, out, count, scale, weights);
}

}  // namespace

extern constexpr SoftmaxKernel kSoftmaxes[kFloatTypes] = {SoftmaxRow<F32>, SoftmaxRow<F16>,
                                                          SoftmaxRow<BF16>};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
