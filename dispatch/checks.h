// Checks on single arguments and on pairs. `name` is what sluice.h calls the argument.
#ifndef SLUICE_DISPATCH_CHECKS_H_
#define SLUICE_DISPATCH_CHECKS_H_

#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "backend/matrix.h"
#include "dispatch/dtypes.h"
#include "sluice/sluice.h"

namespace sluice {

struct Argument : Matrix {
  const char* name;
};

void CheckMemory(const char* name, sluice_memory memory);
void CheckAligned(const char* name, const void* data, sluice_dtype dtype);

Argument CheckMatrix(const char* name, const sluice_matrix* matrix, Role role = Role::kValues);

void CheckSameShape(const Argument& in, const Argument& out);
void CheckSameMemory(const Argument& a, const Argument& b);

// One shape, dtype and memory; and `out` is either `in` or apart from it.
void CheckElementwise(const Argument& in, const Argument& out);

// One memory, no byte in common, and dtypes that sluice_convert has a way between.
void CheckConversion(const Argument& in, const Argument& out);

// One value for each row of `out`, or null; aligned, and apart from `out`.
Argument CheckPerRow(const char* name, const int32_t* values, const Argument& out);

// Borrowed weights must stay unchanged.
void CheckUntouched(const char* name, const Weights& weights, const Matrix& out);

void CheckNotNegative(const char* a_name, int64_t a, const char* b_name, int64_t b);
void CheckActivation(sluice_activation f);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_CHECKS_H_
