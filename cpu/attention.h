// Cuts attention into tasks, and shares them among a team.
#ifndef SLUICE_CPU_ATTENTION_H_
#define SLUICE_CPU_ATTENTION_H_

#include <cstddef>

#include "backend/attention.h"
#include "backend/buffer.h"
#include "cpu/targets.h"
#include "cpu/threads/team.h"

namespace sluice::cpu {

// Enough for any call with at most that many query heads, and no larger vector.
size_t MaxAttentionScratch(const Team& team, size_t heads, size_t size);

void RunAttention(const Target& target, const Team& team, Buffer& scratch,
                  const Attention& attention);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ATTENTION_H_
