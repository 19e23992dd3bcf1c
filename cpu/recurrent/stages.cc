#include "cpu/recurrent/stages.h"

#include <algorithm>
#include <utility>

#include "cpu/flush_subnormals.h"
#include "cpu/recurrent/state_pool.h"

namespace sluice::cpu {
namespace {

// A task passes over its states once for each chunk, so they should stay in L2.
constexpr size_t kTaskStateValues = size_t{1} << 15;

// Cuts each of `lists` lists of `length` items into equal tasks. Longer tasks repeat less work, so
// they are as long as `most` allows while the threads get even shares.
size_t TaskLength(size_t lists, size_t length, size_t most, size_t threads) {
  size_t best = 1, least_cost = SIZE_MAX;
  for (size_t items = std::min(length, most); items > 0; --items) {
    const size_t rounds = DivCeil(lists * DivCeil(length, items), threads);
    const size_t cost = rounds * (2 * items + 1);  // starting a task takes about half an item
    if (cost < least_cost) best = items, least_cost = cost;
  }
  return best;
}

// A stage that calls run(sequence, part, own scratch) for each of `parts` parts of each sequence.
template <class TakeOwn, class Run>
void SubmitParts(Queue& queue, const States& states, size_t parts, TakeOwn take_own, Run run) {
  const auto carve = [take_own](const States& s, Scratch& scratch) {
    return std::pair(StatePool(s, scratch.shared), take_own(scratch.own));
  };
  const bool parallel = SaturatingMulAdd(states.tokens, states.pool.cols) >= kParallelValues;
  queue.Submit(NeedsOf(parallel, [&](Scratch& scratch) { carve(states, scratch); }),
               [=](Worker& worker, Scratch scratch) {
                 const auto memory = carve(states, scratch);
                 memory.first.Prepare(worker);
                 // Sequences vary fastest, so that long and short ones share each worker's range.
                 worker.Phase(parts * states.sequences, [&](size_t task) {
                   const size_t sequence = task % states.sequences;
                   if (states.TokensOf(sequence) == 0) return;
                   worker.Note(states.TokensOf(sequence) * states.pool.cols / parts);
                   [[maybe_unused]] const FlushSubnormals flush;
                   run(memory.first.Of(sequence), task / states.sequences, memory.second);
                 });
               });
}

}  // namespace

void RunRecurrence(Queue& queue, const Recurrence& r) {
  const size_t width = queue.target.panel_width(), panels = PanelsOfGroup(r, width);
  const size_t length = TaskLength(r.states.sequences * r.k.heads, panels,
                                   DivCeil(kTaskStateValues, r.k.size * width), queue.team.size());
  const size_t across = DivCeil(panels, length);
  SubmitParts(
      queue, r.states, r.k.heads * across,
      [=, keys = r.k.size](Carver& own) { return RecurrenceScratch(own, keys, length, width); },
      [=, recur = queue.target.recurrences->recur](const SequenceStates& sequence, size_t part,
                                                   const RecurrenceScratch& scratch) {
        const size_t first = part % across * length;
        recur(r, sequence, {part / across, first, std::min(panels, first + length)}, scratch);
      });
}

void RunConvolution(Queue& queue, const Convolution& c) {
  constexpr size_t kStep = 64;  // channels, so that tasks seldom share a cache line
  const size_t length = kStep * TaskLength(c.states.sequences, DivCeil(c.x.cols, kStep),
                                           kConvolvedChannels / kStep, queue.team.size());
  SubmitParts(
      queue, c.states, DivCeil(c.x.cols, length),
      [taps = c.taps.cols](Carver& own) { return TakeConvolutionScratch(own, taps); },
      [=, convolve = queue.target.recurrences->convolve](const SequenceStates& sequence,
                                                         size_t part, float* scratch) {
        convolve(c, sequence, part * length, std::min(length, c.x.cols - part * length), scratch);
      });
}

}  // namespace sluice::cpu
