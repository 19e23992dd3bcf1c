// The formats of backend/blocks/, read from the panels of panel-inl.h.

#if defined(SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "backend/blocks/codebooks.h"
#include "backend/blocks/fields.h"
#include "backend/dtype.h"
#include "cpu/contracts/matmul.h"
#include "cpu/simd/blocks/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace formats {
using Floats = VF;
using hn::Mul, hn::Neg, hn::Or, hn::Xor;
#define SLUICE_DECODER HWY_INLINE
#include "backend/blocks/all.h"
#undef SLUICE_DECODER
}  // namespace formats

// One packed block of format F, for the outputs in one of the panel's two vectors.
template <class F>
struct PackedBlock {
  using Format = F;

  template <class T>
  HWY_INLINE Words Unsigned(size_t at, T /*element*/) const {
    const hn::Rebind<T, DF> d;
    if constexpr (sizeof(T) == sizeof(uint32_t)) {
      return hn::LoadU(d, Lanes<T>(at));
    } else {
      return hn::PromoteTo(DWords(), hn::LoadU(d, Lanes<T>(at)));
    }
  }
  HWY_INLINE VF Half(size_t at) const { return F16::Load(DF(), Lanes<uint16_t>(at)); }

  template <class T>
  HWY_INLINE const T* Lanes(size_t at) const {
    return reinterpret_cast<const T*>(start + at * PanelWidth()) + vector * hn::Lanes(DF());
  }

  const std::byte* start;
  size_t vector;
};

// A group is the 32 inputs of one Int8Block, and a chunk is one K block of a panel.
inline constexpr size_t kGroupQuads = kInt8BlockValues / 4;
inline constexpr size_t kChunkGroups = kBlockK / kInt8BlockValues;

// One group of a packed chunk, for one vector of outputs. `part` counts the group's runs.
template <class F>
class PackedGroup {
 public:
  static constexpr size_t kRuns = kInt8BlockValues / F::kRun;

  HWY_INLINE PackedGroup(const std::byte* chunk, size_t group, size_t vector)
      : block_{chunk + (kWholeChunk ? 0 : group * F::Fields::kBytes * PanelWidth()), vector},
        first_run_(kWholeChunk ? group * kRuns : 0) {}

  HWY_INLINE Words Quad(size_t quad) const {
    return F::Quad(block_, first_run_ + quad / (F::kRun / 4), quad % (F::kRun / 4));
  }
  HWY_INLINE VF Scale(size_t part) const { return F::Scale(block_, first_run_ + part); }
  HWY_INLINE VF Min(size_t part) const { return F::Min(block_, first_run_ + part); }

 private:
  static constexpr bool kWholeChunk = BlockOf(F::kDtype).values == kBlockK;
  static_assert(kWholeChunk || BlockOf(F::kDtype).values == kInt8BlockValues);
  static_assert(F::Fields::kBytes == BlockOf(F::kDtype).bytes);

  PackedBlock<F> block_;
  size_t first_run_;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_FORMATS_INL_H_
