// The int8 dot product instructions that this target can use. Each has a DotKind, and unless that
// is kMaddubs, Add(sum, weights, x): sum + dot(weights, x) over the four bytes of each lane.
//
// An extension is an instruction that only some of a target's CPUs have, and that Highway does not
// know of. It is written in assembly, so that the compiler cannot use it anywhere else, and
// cpu/targets.cc offers it as a backend of its own.

#if defined(SLUICE_CPU_SIMD_BLOCKS_INSTRUCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_BLOCKS_INSTRUCTIONS_INL_H_
#undef SLUICE_CPU_SIMD_BLOCKS_INSTRUCTIONS_INL_H_
#else
#define SLUICE_CPU_SIMD_BLOCKS_INSTRUCTIONS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "cpu/simd/blocks/operations-inl.h"
#include "cpu/simd/dot_instructions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

using DSignedBytes = hn::Repartition<int8_t, DF>;

// What every CPU that runs the target has.
struct TargetDot {
  static constexpr DotKind kKind = kDotKind;

  static HWY_INLINE VBits Add(VBits sum, Words weights, Words x) {
    const hwy::If<kKind == DotKind::kVnni, DBytes, DSignedBytes> d;
    return hn::SumOfMulQuadAccumulate(DBits(), hn::BitCast(d, weights),
                                      hn::BitCast(DSignedBytes(), x), sum);
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

struct ExtensionDot {
  static constexpr DotKind kKind = DotKind::kVnni;

  static HWY_INLINE VBits Add(VBits sum, Words weights, Words x) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(x.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(x.raw));
#endif
    return sum;
  }
};

#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64

struct ExtensionDot {
  static constexpr DotKind kKind = DotKind::kSdot;

  // sdot sum.4s, weights.16b, x.16b, by its encoding. GNU as takes the mnemonic only after a new
  // .arch, which would hold for the code that follows too. Symbols give each register's number.
  static HWY_INLINE VBits Add(VBits sum, Words weights, Words x) {
    asm(".irp "
        "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Lsluice_v\\n, \\n\n"
        ".endr\n"
        ".inst 0x4E809400 | .Lsluice_%0 | (.Lsluice_%1 << 5) | (.Lsluice_%2 << 16)"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(x.raw));
    return sum;
  }
};

#else

using ExtensionDot = TargetDot;

#endif

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_BLOCKS_INSTRUCTIONS_INL_H_
