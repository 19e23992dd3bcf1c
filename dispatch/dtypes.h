// GGUF's type numbers, and which of them each kind of argument takes.
#ifndef SLUICE_DISPATCH_DTYPES_H_
#define SLUICE_DISPATCH_DTYPES_H_

#include "sluice/sluice.h"

namespace sluice {

enum class Role { kValues, kWeights, kCache };

// Null for a number that GGUF does not use.
const char* DtypeName(sluice_dtype dtype);

// Fails unless the matrix called `name` may have this dtype.
void CheckDtype(const char* name, sluice_dtype dtype, Role role);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_DTYPES_H_
