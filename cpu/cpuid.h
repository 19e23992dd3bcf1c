// x86's CPUID, through Highway.
#ifndef SLUICE_CPU_CPUID_H_
#define SLUICE_CPU_CPUID_H_

#include <hwy/x86_cpuid.h>

#include <cstdint>

namespace sluice::cpu {

struct CpuidLeaf {
  // All zeros if the CPU has no such leaf.
  explicit CpuidLeaf(uint32_t leaf, uint32_t subleaf = 0) {
    uint32_t words[4];
    hwy::x86::Cpuid(leaf & 0x80000000, 0, words);
    if (leaf > words[0]) return;
    hwy::x86::Cpuid(leaf, subleaf, words);
    eax = words[0], ebx = words[1], ecx = words[2], edx = words[3];
  }
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CPUID_H_
