// Loads and stores of f32, f16 and bf16 as f32 vectors. Each type has:
//
//   Load, Store           one vector, with its elements in order
//   LoadHalf, StorePair   a pair of vectors, with its elements in whichever order is cheapest;
//                         LoadHalf<0> gives the first vector, and LoadHalf<1> the second
//   Slot(lane)            the index in memory of that lane of the pair, in that order
//
// Stores round to nearest even. Subnormals, infinities and NaN survive both ways.

#if defined(SLUICE_CPU_SIMD_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_FLOATS_INL_H_
#undef SLUICE_CPU_SIMD_FLOATS_INL_H_
#else
#define SLUICE_CPU_SIMD_FLOATS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/contracts/common.h"
#include "cpu/prefetch.h"
#include "sluice/strict_math.h"

// For a lambda in a kernel: HWY_ATTR, and HWY_INLINE. GCC stops inlining in large functions.
#undef SLUICE_LAMBDA
#define SLUICE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using DF = hn::CappedTag<float, kMaxLanes>;
using VF = hn::Vec<DF>;

// Floats as signed integers. Magnitudes keep their order that way, and NaN is the greatest.
using DBits = hn::RebindToSigned<DF>;
using VBits = hn::Vec<DBits>;
HWY_INLINE VBits Bits(VF x) { return hn::BitCast(DBits(), x); }
HWY_INLINE VBits MagnitudeBits(VF x) { return Bits(hn::Abs(x)); }
HWY_INLINE VF FromBits(VBits bits) { return hn::BitCast(DF(), bits); }
// The bits of 2^exponent; of infinity for 128.
constexpr int32_t PowerBits(int exponent) { return (exponent + 127) << 23; }

HWY_INLINE size_t PairLanes() { return 2 * hn::Lanes(DF()); }
// Outputs in a matmul panel.
HWY_INLINE size_t PanelWidth() { return PairLanes(); }

// Keeps the work that leads to `v` between the prefetches around it. GCC would bunch those
// together, and a burst of them stalls the core, and then leaves memory idle.
template <class V>
HWY_INLINE V Pinned(V v) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
  asm volatile("" : "+v"(v.raw));
#endif
  return v;
}

// An optimization barrier: the compiler no longer knows how `v` was made.
template <class V>
HWY_INLINE V Opaque(V v) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC
  asm("" : "+v"(v.raw));
#endif
  return v;
}

struct F32;

// What the matmul tiles need of a weight type: its multiply-add, and the type to which a block is
// widened when many rows will read it.
struct PlainFloats {
  using Widened = F32;
  // The weights of one output in each T: see floats/bf16_pairs-inl.h.
  static constexpr size_t kInputsPerElement = 1;

  template <class V>
  static HWY_INLINE V MulAdd(V x, V weights, V sum) {
    return hn::MulAdd(x, weights, sum);
  }
};

// For types whose pair is simply one vector after the other in memory.
template <class Type>
struct InOrder : PlainFloats {
  template <size_t kHalf, class T>
  static HWY_INLINE VF LoadHalf(const T* from) {
    return Type::Load(DF(), from + kHalf * hn::Lanes(DF()));
  }
  template <class T>
  static HWY_INLINE void StorePair(VF first, VF second, T* to) {
    Type::Store(first, to);
    Type::Store(second, to + hn::Lanes(DF()));
  }
  static HWY_INLINE size_t Slot(size_t lane) { return lane; }
};

struct F32 : InOrder<F32> {
  using T = float;

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const T* from) {
    return hn::LoadU(d, from);
  }
  static HWY_INLINE void Store(VF v, T* to) { hn::StoreU(v, DF(), to); }
};

struct F16 : InOrder<F16> {
  using T = uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const T* from) {
    return FromHalves(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> FromHalves(D d, hn::Vec<hn::Rebind<T, D>> bits) {
    const auto v = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)) || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET <= HWY_NEON_WITHOUT_AES)
    return v;
#else
    // Highway's emulation reads infinity and NaN as numbers from 65536 up.
    return hn::IfThenElse(hn::Ge(hn::Abs(v), hn::Set(d, 65536.0f)), hn::Or(v, hn::Inf(d)), v);
#endif
  }
  static HWY_INLINE void Store(VF v, T* to) {
    const hn::Rebind<T, DF> du;
    hn::StoreU(hn::BitCast(du, hn::DemoteTo(hn::Rebind<hwy::float16_t, DF>(), v)), du, to);
  }
};

// E4M3, which is only read. Its seven bits of magnitude, at the same place in an f16 but one, are
// 2^-8 of its value. All ones is NaN.
struct F8 : InOrder<F8> {
  using T = int8_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const T* from) {
    return FromBytes(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> FromBytes(D d, hn::Vec<hn::Rebind<T, D>> bytes) {
    const hn::Rebind<uint16_t, D> du;
    const auto bits =
        hn::ShiftLeft<7>(hn::BitCast(du, hn::PromoteTo(hn::Rebind<int16_t, D>(), bytes)));
    // Bit 14 is a copy of the sign. This clears it, unless NaN carries into it.
    const auto flip = hn::And(hn::Add(bits, hn::Set(du, 0x80)), hn::Set(du, 0x4000));
    return hn::Mul(F16::FromHalves(d, hn::Xor(bits, flip)), hn::Set(d, 256.0f));
  }
};

// Rounds with integers, because AVX-512's conversion flushes subnormals to zero. A pair is the even
// elements and the odd ones, which needs no shuffle.
struct BF16 : PlainFloats {
  using T = uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const T* from) {
    return FromHalves(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> FromHalves(D d, hn::Vec<hn::Rebind<T, D>> bits) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  }
  static HWY_INLINE void Store(VF v, T* to) {
    // Rounding could carry a NaN's payload into its sign.
    const auto nan = hn::Gt(MagnitudeBits(v), hn::Set(DBits(), PowerBits(128)));
    v = hn::IfThenElse(hn::RebindMask(DF(), nan), hn::BitCast(DF(), hn::Set(DU(), 0x7FC00000u)), v);
    const hn::Rebind<T, DF> narrow;
    hn::StoreU(hn::TruncateTo(narrow, hn::ShiftRight<16>(Round(v))), narrow, to);
  }

  template <size_t kHalf>
  static HWY_INLINE VF LoadHalf(const T* from) {
    const auto both = hn::BitCast(DU(), hn::LoadU(DPair(), from));
    return hn::BitCast(DF(), kHalf == 0 ? hn::ShiftLeft<16>(both) : hn::And(both, UpperBits()));
  }
  // Only for results computed from bf16 inputs. Their NaNs have no payload in the lower 16 bits, so
  // rounding cannot carry into the sign.
  static HWY_INLINE void StorePair(VF even, VF odd, T* to) {
    // Round half up. If the lower 16 bits are then zero it was a tie, so clear the result's last
    // bit.
    const auto a = hn::Add(hn::BitCast(DU(), even), hn::Set(DU(), 0x8000u));
    const auto b = hn::Add(hn::BitCast(DU(), odd), hn::Set(DU(), 0x8000u));
    const DPair d;
    const auto upper = hn::OddEven(hn::BitCast(d, b), hn::BitCast(d, hn::ShiftRight<16>(a)));
    const auto lower = hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(b)), hn::BitCast(d, a));
    hn::StoreU(hn::AndNot(hn::SaturatedSub(hn::Set(d, T{1}), lower), upper), d, to);
  }
  static HWY_INLINE size_t Slot(size_t lane) {
    const size_t lanes = hn::Lanes(DF());
    return lane < lanes ? 2 * lane : 2 * (lane - lanes) + 1;
  }

 private:
  static_assert(HWY_IS_LITTLE_ENDIAN, "an even element must be the lower half of its lane");
  using DU = hn::RebindToUnsigned<DF>;
  using DPair = hn::Repartition<T, DF>;

  static HWY_INLINE hn::Vec<DU> UpperBits() { return hn::Set(DU(), 0xFFFF0000u); }

  // Leaves the result in the upper half of each lane.
  static HWY_INLINE hn::Vec<DU> Round(VF v) {
    const auto bits = hn::BitCast(DU(), v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(DU(), 1u));
    return hn::Add(hn::Add(bits, hn::Set(DU(), 0x7FFFu)), odd);
  }
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_FLOATS_INL_H_
