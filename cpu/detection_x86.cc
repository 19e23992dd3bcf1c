// DetectTargets from CPUID alone. Each target needs the features of its HWY_TARGET_STR, and those
// of the targets before it. tests/detection_test.cc holds this to Highway's own answer.

#include <cpuid.h>
#include <hwy/detect_targets.h>
#include <hwy/x86_cpuid.h>

#include "cpu/cpuid.h"
#include "cpu/detection.h"

namespace sluice::cpu {
namespace {

bool All(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// XCR0: the registers that the system saves.
unsigned SavedRegisters(const CpuidLeaf& basic) {
  unsigned low = 0, high = 0;
  if (All(basic.ecx, bit_OSXSAVE)) asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

}  // namespace

int64_t DetectTargets() {
  constexpr unsigned kYmm = 0x06, kZmm = 0xE0;
  constexpr unsigned kAvx512Bf16 = 1U << 5, kAvx512Fp16 = 1U << 23, kAvx10 = 1U << 19;
  const CpuidLeaf basic(1), extended(0x80000001), more(7), yet_more(7, 1);
  const unsigned saved = SavedRegisters(basic);

  const bool ssse3 = All(basic.ecx, bit_SSE3 | bit_SSSE3);
  const bool sse4 = ssse3 && All(basic.ecx, bit_SSE4_1 | bit_SSE4_2 | bit_PCLMUL | bit_AES);
  const bool avx2 = sse4 && All(saved, kYmm) && All(basic.ecx, bit_AVX | bit_FMA | bit_F16C) &&
                    All(extended.ecx, bit_LZCNT) && All(more.ebx, bit_AVX2 | bit_BMI | bit_BMI2);
  const bool avx3 =
      avx2 && All(saved, kZmm) &&
      All(more.ebx, bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW | bit_AVX512CD);
  const bool dl =
      avx3 && All(more.ecx, bit_AVX512VNNI | bit_VPCLMULQDQ | bit_AVX512VBMI | bit_AVX512VBMI2 |
                                bit_VAES | bit_AVX512VPOPCNTDQ | bit_AVX512BITALG | bit_GFNI);
  const bool bf16 = dl && All(yet_more.eax, kAvx512Bf16);
  const bool spr = bf16 && All(more.edx, kAvx512Fp16);
  const bool avx10_2 = spr && All(yet_more.edx, kAvx10) && (CpuidLeaf(0x24).ebx & 0xFF) >= 2;

  return HWY_SSE2 | (ssse3 ? HWY_SSSE3 : 0) | (sse4 ? HWY_SSE4 : 0) | (avx2 ? HWY_AVX2 : 0) |
         (avx3 ? HWY_AVX3 : 0) | (dl ? HWY_AVX3_DL : 0) |
         (bf16 && hwy::x86::IsAMD() ? HWY_AVX3_ZEN4 : 0) | (spr ? HWY_AVX3_SPR : 0) |
         (avx10_2 ? HWY_AVX10_2 : 0);
}

}  // namespace sluice::cpu
