// The contract of the kernels for recurrences and the short convolution.
//
// A head's state has a row for each value, and a column for each key. Rows never mix, so a task is
// some *panels*, each of up to panel_width rows of one head. How panels are grouped changes no bit.
#ifndef SLUICE_CPU_CONTRACTS_RECURRENCE_H_
#define SLUICE_CPU_CONTRACTS_RECURRENCE_H_

#include <cstddef>

#include "backend/recurrence.h"
#include "cpu/contracts/carver.h"
#include "cpu/contracts/common.h"

namespace sluice::cpu {

// Tokens that update the state together. It is a multiple of every tile's rows.
inline constexpr size_t kChunkTokens = 12;

// One sequence's tokens, and its states.
struct SequenceStates {
  bool KeepsStateAfter(size_t token) const { return tokens - 1 - token < snapshots; }
  // Where the state after that token goes. One that is not kept waits in the oldest snapshot.
  float* After(size_t token) const {
    return destination + std::min(tokens - 1 - token, snapshots - 1) * snapshot_floats;
  }

  size_t first_token;
  size_t tokens;        // at least 1
  const float* source;  // null for zeros. It may be any of this sequence's own snapshots
  float* destination;
  size_t snapshots;
  size_t snapshot_floats;
};

// Panels of one key head's group, which are numbered head by head.
struct PanelRange {
  size_t key_head;
  size_t first;
  size_t end;
};

// Mamba-1 has a decay for each key, and thousands of heads of one row. So its panels cross heads.
inline bool IsMamba1(const Recurrence& r) { return r.is_scan && r.a.cols > 1; }

inline size_t PanelsOfGroup(const Recurrence& r, size_t panel_width) {
  return IsMamba1(r) ? DivCeil(r.GroupSize() * r.v.size, panel_width)
                     : r.GroupSize() * DivCeil(r.v.size, panel_width);
}

// One worker's arrays, for tasks of up to `panels` panels.
struct RecurrenceScratch {
  RecurrenceScratch(Carver& memory, size_t key_size, size_t panels, size_t panel_width)
      : pitch(RoundUp(key_size, kMaxLanes) + kMaxLanes),
        panel_floats(RoundUp(key_size, 4) * panel_width),
        keys(memory.Take<float>(2 * kChunkTokens, pitch)),
        reads(memory.Take<float>(2 * kChunkTokens, pitch)),
        writes(memory.Take<float>(kChunkTokens, pitch)),
        decays(memory.Take<float>(2 * kChunkTokens, pitch)),
        states(memory.Take<float>(panels + 1, panel_floats)) {}

  size_t pitch;  // of the rows below, with room to keep them in different cache sets
  size_t panel_floats;
  float* keys;    // a chunk's k, and then its q, padded with zeros
  float* reads;   // with a vector gate: those, times the decay so far
  float* writes;  // with a vector gate: k, times the decay that follows
  float* decays;  // with a vector gate: each token's, in two parts
  float* states;  // each panel, transposed: [key][row]
};

// Channels in a task of the convolution, at most.
inline constexpr size_t kConvolvedChannels = 512;

inline float* TakeConvolutionScratch(Carver& memory, size_t taps) {
  return memory.Take<float>(3 * taps, kConvolvedChannels);
}

struct RecurrenceKernels {
  void (*recur)(const Recurrence& r, const SequenceStates& sequence, PanelRange panels,
                const RecurrenceScratch& scratch);
  void (*convolve)(const Convolution& c, const SequenceStates& sequence, size_t first_channel,
                   size_t channels, float* scratch);
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONTRACTS_RECURRENCE_H_
