#include "cpu/recurrent/state_pool.h"

#include <algorithm>
#include <cinttypes>

#include "backend/failure.h"
#include "cpu/queue.h"

namespace sluice::cpu {
namespace {

float* FloatsOf(const Matrix& m, size_t row) { return reinterpret_cast<float*>(m.Row(row)); }

}  // namespace

StatePool::StatePool(const States& states, Carver& shared)
    : states_(states),
      may_collide_(states.sequences > 1 && states.initial.data == states.pool.data &&
                   (states.sources != states.destinations || states.snapshots > 1)),
      writes_(shared.Take<Write>(std::min(states.tokens, states.sequences * states.snapshots))),
      saved_(shared.Take<size_t>(states.sequences)),
      read_(shared.Take<const float*>(states.sequences)),
      copies_(shared.Take<float>(may_collide_ ? states.sequences : 0, states.pool.cols)) {}

void StatePool::CheckStarts() const {
  const States& s = states_;
  for (size_t i = 0; s.starts != nullptr && i <= s.sequences; ++i) {
    const bool rises = i == 0 ? s.starts[0] == 0 : s.starts[i] >= s.starts[i - 1];
    if (!rises || (i == s.sequences && static_cast<size_t>(s.starts[i]) != s.tokens)) {
      Fail(SLUICE_INVALID_ARGUMENT, "starts[%zu] is %d, but starts must rise from 0 to %zu tokens",
           i, s.starts[i], s.tokens);
    }
  }
}

// In order of their rows. Returns their number.
size_t StatePool::ListWrites() const {
  const States& s = states_;
  size_t count = 0;
  for (size_t i = 0; i < s.sequences; ++i) {
    for (size_t slot = 0; slot < std::min(s.snapshots, s.TokensOf(i)); ++slot) {
      const int64_t row = s.Destination(i) + static_cast<int64_t>(slot * s.snapshot_rows);
      if (row < 0 || static_cast<size_t>(row) >= s.pool.rows) {
        Fail(SLUICE_INVALID_ARGUMENT,
             "sequence %zu would write snapshot %zu to row %" PRId64 ", but pool has %zu rows", i,
             slot, row, s.pool.rows);
      }
      writes_[count++] = {row, i};
    }
  }
  std::sort(writes_, writes_ + count, [](const Write& a, const Write& b) {
    return a.row < b.row || (a.row == b.row && a.sequence < b.sequence);
  });
  for (size_t i = 1; i < count; ++i) {
    if (writes_[i].row != writes_[i - 1].row) continue;
    Fail(SLUICE_INVALID_ARGUMENT, "sequences %zu and %zu would both write row %" PRId64 " of pool",
         writes_[i - 1].sequence, writes_[i].sequence, writes_[i].row);
  }
  return count;
}

size_t StatePool::Plan() const {
  const States& s = states_;
  CheckStarts();
  const Write *first = writes_, *end = first + ListWrites();
  size_t saved = 0;
  for (size_t i = 0; i < s.sequences; ++i) {
    const int64_t row = s.TokensOf(i) != 0 ? s.Source(i) : -1;
    if (row < -1 || row >= static_cast<int64_t>(s.initial.rows)) {
      Fail(SLUICE_INVALID_ARGUMENT,
           "the source of sequence %zu is %" PRId64 "; expected one of %zu rows, or -1 for zeros",
           i, row, s.initial.rows);
    }
    read_[i] = row >= 0 ? FloatsOf(s.initial, row) : nullptr;
    const Write* write =
        std::partition_point(first, end, [&](const Write& other) { return other.row < row; });
    if (may_collide_ && write != end && write->row == row && write->sequence != i) {
      read_[i] = copies_ + saved * s.pool.cols;
      saved_[saved++] = i;
    }
  }
  return saved;
}

void StatePool::Prepare(Worker& worker) const {
  size_t saved = 0;  // known only to the leader
  worker.Check([&] { saved = Plan(); });
  if (!may_collide_) return;
  const size_t cols = states_.pool.cols, pieces = DivCeil(cols, kTaskValues);
  worker.Phase([&] { return saved * pieces; },
               [&](size_t task) {
                 const size_t copy = task / pieces, col = task % pieces * kTaskValues;
                 std::copy_n(FloatsOf(states_.initial, states_.Source(saved_[copy])) + col,
                             std::min(kTaskValues, cols - col), copies_ + copy * cols + col);
               });
}

SequenceStates StatePool::Of(size_t sequence) const {
  const States& s = states_;
  const size_t tokens = s.TokensOf(sequence);
  return {s.FirstToken(sequence),
          tokens,
          read_[sequence],
          FloatsOf(s.pool, s.Destination(sequence)),
          std::min(s.snapshots, tokens),
          s.snapshot_rows * s.pool.stride / sizeof(float)};
}

}  // namespace sluice::cpu
