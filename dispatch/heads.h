// Checks on a sluice_heads, and on what it overlaps.
#ifndef SLUICE_DISPATCH_HEADS_H_
#define SLUICE_DISPATCH_HEADS_H_

#include "backend/attention.h"
#include "backend/matrix.h"
#include "dispatch/checks.h"
#include "dispatch/dtypes.h"
#include "sluice/sluice.h"

namespace sluice {

struct HeadsArgument : Heads {
  // Its first vector, which is enough to tell where it is.
  Argument First() const { return {{data, Empty() ? 0u : 1u, size, 0, dtype, memory}, name}; }

  const char* name;
};

// A stride that is never used, because there is one token or one head, becomes 0.
HeadsArgument CheckHeads(const char* name, const sluice_heads* heads, Role role);

// Each row as a token with one head.
inline Heads AsHeads(const Matrix& m) {
  return {m.data, m.rows, 1, m.cols, m.stride, 0, m.dtype, m.memory};
}

// Fails if two of its own vectors could share a byte.
void CheckWritable(const HeadsArgument& out);

// `count` 32-bit values, or null: aligned, and apart from `out`.
void CheckArray(const char* name, const void* values, size_t count, const Heads& out);

// Whether they have a byte in common. Views that interleave, such as the q, k and v of one fused
// projection, do not.
bool Overlap(const Heads& a, const Matrix& b);
bool Overlap(const Heads& a, const Heads& b);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_HEADS_H_
