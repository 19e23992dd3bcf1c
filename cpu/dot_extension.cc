#include "cpu/dot_extension.h"

#include <hwy/detect_targets.h>

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64 && HWY_OS_LINUX
#include <sys/auxv.h>
#endif

namespace sluice::cpu {

const char* DotExtensionSuffix(int64_t target) {
  if (target == HWY_AVX2 || target == HWY_AVX3) return "_vnni";
  return target == HWY_NEON && HWY_ARCH_ARM_A64 ? "_dot" : "";
}

#if HWY_ARCH_X86

// Highway has checked that the system saves the target's registers, and these add none.
static bool CpuHasExtension(int64_t target) {
  const bool avx2 = target == HWY_AVX2;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, avx2 ? 1 : 0, &eax, &ebx, &ecx, &edx);
  return (avx2 ? eax & bit_AVXVNNI : ecx & bit_AVX512VNNI) != 0;
}

#else

static bool CpuHasExtension(int64_t /*target*/) {
#if defined(__ARM_FEATURE_DOTPROD)  // as on every Apple CPU
  return true;
#elif HWY_ARCH_ARM_A64 && HWY_OS_LINUX
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

#endif

bool HasDotExtension(int64_t target) {
  return *DotExtensionSuffix(target) != '\0' && CpuHasExtension(target);
}

}  // namespace sluice::cpu
