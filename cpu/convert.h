// sluice_convert, sluice_gather and sluice_scatter on the CPU.
#ifndef SLUICE_CPU_CONVERT_H_
#define SLUICE_CPU_CONVERT_H_

#include "backend/matrix.h"
#include "backend/steps.h"
#include "cpu/queue.h"

namespace sluice::cpu {

// out[to[i]] = x[from[i]]. At most one of the lists is given, and the other counts up from 0.
void Convert(Queue& queue, const Matrix& x, const RowList& from, const Matrix& out,
             const RowList& to);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONVERT_H_
