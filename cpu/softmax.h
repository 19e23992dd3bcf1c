// Softmax's ranges, scratch and threads. A row is the work of one thread.
#ifndef SLUICE_CPU_SOFTMAX_H_
#define SLUICE_CPU_SOFTMAX_H_

#include "backend/matrix.h"
#include "backend/softmax.h"
#include "cpu/queue.h"

namespace sluice::cpu {

// The most that RunSoftmax needs if x has at most this shape.
Needs MostSoftmaxNeeds(size_t threads, size_t rows, size_t cols);

void RunSoftmax(Queue& queue, const Softmax& softmax, const Matrix& x, const Matrix& out);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_SOFTMAX_H_
