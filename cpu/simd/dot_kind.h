// The kinds of int8 dot product instruction.
#ifndef SLUICE_CPU_SIMD_DOT_KIND_H_
#define SLUICE_CPU_SIMD_DOT_KIND_H_

#include <hwy/detect_targets.h>

#include <cstdint>

namespace sluice::cpu {

enum class DotKind {
  kMaddubs,  // x86: unsigned by signed bytes, two products summed to 16 bits
  kVnni,     // newer x86: unsigned by signed bytes, four products summed to 32 bits
  kSdot,     // Arm, or Highway's emulation: signed bytes, four products summed to 32 bits
};

// The best kind that a Highway target has.
constexpr DotKind Int8DotOf(int64_t target) {
  if (!HWY_ARCH_X86) return DotKind::kSdot;
  return target <= HWY_AVX3_DL ? DotKind::kVnni : DotKind::kMaddubs;
}

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_SIMD_DOT_KIND_H_
