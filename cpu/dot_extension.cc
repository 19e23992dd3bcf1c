#include "cpu/dot_extension.h"

#include <hwy/detect_targets.h>

#include "backend/system.h"
#if HWY_ARCH_X86
#include "cpu/cpuid.h"
#endif

namespace sluice::cpu {

const char* DotExtensionSuffix(int64_t target) {
  if (target == HWY_AVX2 || target == HWY_AVX3) return "_vnni";
  return target == HWY_NEON && HWY_ARCH_ARM_A64 ? "_dot" : "";
}

bool HasDotExtension(int64_t target) {
  if (*DotExtensionSuffix(target) == '\0') return false;
#if HWY_ARCH_X86
  // Highway has checked that the system saves the target's registers, and these add none.
  constexpr int kAvxVnni = 4, kAvx512Vnni = 11;
  return target == HWY_AVX2 ? hwy::x86::IsBitSet(CpuidLeaf(7, 1).eax, kAvxVnni)
                            : hwy::x86::IsBitSet(CpuidLeaf(7).ecx, kAvx512Vnni);
#else
  return HasArmDotProduct();
#endif
}

}  // namespace sluice::cpu
