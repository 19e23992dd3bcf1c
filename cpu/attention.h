// The stage of attention: cuts its sequences into tasks.
#ifndef SLUICE_CPU_ATTENTION_H_
#define SLUICE_CPU_ATTENTION_H_

#include <cstddef>

#include "backend/attention.h"
#include "cpu/queue.h"

namespace sluice::cpu {

// Enough for any one sequence with at most that many query heads, and no larger vector.
Needs MostAttentionNeeds(size_t heads, size_t size);

// No sequence's `out` is empty.
void RunAttention(Queue& queue, const Attention* sequences, size_t count);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ATTENTION_H_
