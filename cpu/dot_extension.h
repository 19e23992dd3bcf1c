// The int8 dot product instructions that some CPUs have beyond their Highway target, which Highway
// does not detect. cpu/simd/blocks/instructions-inl.h has the instructions themselves.
#ifndef SLUICE_CPU_DOT_EXTENSION_H_
#define SLUICE_CPU_DOT_EXTENSION_H_

#include <cstdint>

namespace sluice::cpu {

// What a backend's name gains if it uses the extension of this Highway target. Empty if the target
// has none.
const char* DotExtensionSuffix(int64_t target);

// Whether the target has an extension, and this CPU has it too. `target` is the bit of a Highway
// target that this CPU runs.
bool HasDotExtension(int64_t target);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_DOT_EXTENSION_H_
