// The stages of the delta rule, the scan and the short convolution. No argument is empty.
#ifndef SLUICE_CPU_RECURRENT_STAGES_H_
#define SLUICE_CPU_RECURRENT_STAGES_H_

#include "backend/recurrence.h"
#include "cpu/queue.h"

namespace sluice::cpu {

void RunRecurrence(Queue& queue, const Recurrence& recurrence);
void RunConvolution(Queue& queue, const Convolution& convolution);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_RECURRENT_STAGES_H_
