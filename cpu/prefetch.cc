#include "cpu/prefetch.h"

#if HWY_ARCH_X86
#include <hwy/x86_cpuid.h>
#endif

namespace sluice::cpu {

#if HWY_ARCH_X86
const bool kIsAmd = hwy::x86::IsAMD();
#else
const bool kIsAmd = false;
#endif

}  // namespace sluice::cpu
