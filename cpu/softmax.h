// Softmax's ranges, scratch and threads. A row is the work of one thread.
#ifndef SLUICE_CPU_SOFTMAX_H_
#define SLUICE_CPU_SOFTMAX_H_

#include "backend/buffer.h"
#include "backend/matrix.h"
#include "backend/softmax.h"
#include "cpu/targets.h"
#include "cpu/threads/team.h"

namespace sluice::cpu {

// The most scratch that RunSoftmax needs if x has at most this shape.
size_t MaxSoftmaxScratch(const Team& team, size_t rows, size_t cols);

void RunSoftmax(const Target& target, const Team& team, Buffer& scratch, const Softmax& softmax,
                const Matrix& x, const Matrix& out);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_SOFTMAX_H_
