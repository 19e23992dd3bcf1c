// From the partial results of a row to its output.

#if defined(SLUICE_CPU_SIMD_ATTENTION_MERGE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_ATTENTION_MERGE_INL_H_
#undef SLUICE_CPU_SIMD_ATTENTION_MERGE_INL_H_
#else
#define SLUICE_CPU_SIMD_ATTENTION_MERGE_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/contracts/attention.h"
#include "cpu/simd/attention/logits-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

template <class Type>
HWY_INLINE void DivideAndStore(const float* values, float sum, size_t size, std::byte* out) {
  const DF d;
  const size_t lanes = hn::Lanes(d);
  const VF inverse = hn::Set(d, sum == 0 ? 0 : 1 / sum);
  auto* to = reinterpret_cast<typename Type::T*>(out);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    Type::Store(hn::Mul(hn::LoadU(d, values + i), inverse), to + i);
  }
  if (i == size) return;
  typename Type::T last[kMaxLanes];
  Type::Store(hn::Mul(hn::LoadU(d, values + i), inverse), last);
  std::memcpy(to + i, last, (size - i) * sizeof(last[0]));
}

// AttentionKernels::merge. The chunks are added in order, into the first that has a result.
inline HWY_NOINLINE void Merge(const Attention& a, const Partials& partials, size_t chunks,
                               size_t row, size_t query, size_t head) {
  const DF d;
  std::byte* out = a.out.Vector(query, head);
  const float sink = a.sinks != nullptr ? a.sinks[head] : kMasked;
  float top = HWY_MAX(sink, kLowestTop);
  for (size_t chunk = 0; chunk < chunks; ++chunk) top = HWY_MAX(top, partials.Top(chunk, row));

  float* total = nullptr;
  for (size_t chunk = 0; chunk < chunks; ++chunk) {
    if (partials.Top(chunk, row) == kMasked) continue;
    const VF weight = WeightOf(hn::Set(d, partials.Top(chunk, row)), hn::Set(d, top));
    float* part = partials.Sum(chunk, row);
    if (total == nullptr) total = part;
    const auto add = [&](size_t i) HWY_ATTR {
      const VF before = part == total ? hn::Zero(d) : hn::LoadU(d, total + i);
      hn::StoreU(hn::MulAdd(hn::LoadU(d, part + i), weight, before), d, total + i);
    };
    add(0);
    for (size_t i = 0; i < a.out.size; i += hn::Lanes(d)) add(kMaxLanes + i);
  }
  if (total == nullptr) {
    std::memset(out, 0, a.out.VectorBytes());
    return;
  }

  const float sum = hn::ReduceSum(d, hn::LoadU(d, total)) +
                    hn::GetLane(WeightOf(hn::Set(d, sink), hn::Set(d, top)));
  const float* values = total + kMaxLanes;
  if (a.out.dtype == SLUICE_F16) return DivideAndStore<F16>(values, sum, a.out.size, out);
  if (a.out.dtype == SLUICE_BF16) return DivideAndStore<BF16>(values, sum, a.out.size, out);
  DivideAndStore<F32>(values, sum, a.out.size, out);
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_ATTENTION_MERGE_INL_H_
