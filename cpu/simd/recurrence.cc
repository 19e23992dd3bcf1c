// The kernels of cpu/contracts/recurrence.h.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/recurrence.cc"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include <hwy/highway.h>

#include "cpu/contracts/recurrence.h"
#include "cpu/simd/recurrence/chunks-inl.h"
#include "cpu/simd/recurrence/convolution-inl.h"
#include "cpu/simd/recurrence/mamba1-inl.h"
#include "cpu/simd/recurrence/steps-inl.h"
#include "cpu/simd/shared_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

#if SLUICE_SHARES_KERNELS(HWY_AVX3_DL | HWY_AVX3_ZEN4, HWY_AVX3)

extern constexpr RecurrenceKernels kRecurrences = N_AVX3::kRecurrences;

#else

namespace {

// For fewer, transposing the state and back costs more than a chunk saves.
constexpr size_t kLeastChunkedTokens = 10;

void Recur(const Recurrence& r, const SequenceStates& sequence, PanelRange panels,
           const RecurrenceScratch& scratch) {
  if (IsMamba1(r)) return ScanMamba1(r, sequence, panels, scratch);
  const RecurrenceTask task{r, sequence, panels, scratch};
  // Chunks end at the oldest snapshot, since they never form the states in between.
  size_t chunked = sequence.tokens - (sequence.snapshots - 1);
  if (chunked < kLeastChunkedTokens) chunked = 0;
  if (chunked != 0) RunChunks(task, chunked);
  RunSteps(task, chunked);
}

}  // namespace

extern constexpr RecurrenceKernels kRecurrences = {Recur, Convolve};

#endif

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
