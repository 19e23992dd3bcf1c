// The kernel for a few tokens, with keys in the lanes. It reads the state where it lies, four rows
// at a time, and writes those while they are in L1. So memory sees each value once each way.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_STEPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_STEPS_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_STEPS_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_STEPS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/simd/recurrence/task-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// One token's update of one panel.
struct Step {
  const float* from;
  float* to;  // may be `from`
  size_t rows;
  size_t keys;
  const float* k;
  const float* q;
  const float* read_k;  // k, times a vector gate's decay
  const float* highs;   // a vector gate's decay
  const float* lows;
  float high;  // a scalar gate's
  float low;
  float rate;
  float skip;
  const float* v;
  float* out;
  bool from_memory;  // and not from the cache
};

// The delta rule's d needs a pass of its own, for the product with k. The scan has one pass.
template <bool kIsScan, bool kVectorGate>
HWY_NOINLINE void TakeStep(const Step& given) {
  constexpr size_t kRows = 4, kBytesAhead = 4096;
  const DF d;
  const Step s = given;
  for (size_t first = 0; first < s.rows; first += kRows) {
    // Rows past the last repeat it, and write the same values.
    const auto row = [&](size_t j) SLUICE_LAMBDA { return std::min(first + j, s.rows - 1); };
    const size_t at[] = {row(0) * s.keys, row(1) * s.keys, row(2) * s.keys, row(3) * s.keys};
    const auto load = [&](size_t j, size_t i, auto io)
                          SLUICE_LAMBDA { return io.Load(s.from + at[j] + i); };
    // The passes share the prefetching of the rows that lie further on.
    uintptr_t ahead = Address(s.from + at[0]) + (s.from_memory ? kBytesAhead : 0);
    const auto prefetch = [&]() SLUICE_LAMBDA {
      const size_t bytes = kRows / (kIsScan ? 1 : 2) * hn::Lanes(d) * sizeof(float);
      for (size_t line = 0; line < bytes; line += kCacheLine) Prefetch(ahead + line);
      ahead += bytes;
    };

    VF k0 = hn::Zero(d), k1 = k0, k2 = k0, k3 = k0, q0 = k0, q1 = k0, q2 = k0, q3 = k0;
    if constexpr (!kIsScan) {
      ForEachVector(s.keys, [&](size_t i, auto io) SLUICE_LAMBDA {
        const VF k = hn::Load(d, s.read_k + i);
        prefetch();
        k0 = hn::MulAdd(load(0, i, io), k, k0), k1 = hn::MulAdd(load(1, i, io), k, k1);
        k2 = hn::MulAdd(load(2, i, io), k, k2), k3 = hn::MulAdd(load(3, i, io), k, k3);
      });
    }
    const auto change_of = [&](size_t j, VF with_k) SLUICE_LAMBDA {
      const float v = s.v[row(j)];
      return hn::Set(d, s.rate * (kIsScan ? v : v - s.high * hn::ReduceSum(d, with_k)));
    };
    const VF d0 = change_of(0, k0), d1 = change_of(1, k1), d2 = change_of(2, k2),
             d3 = change_of(3, k3);

    ForEachVector(s.keys, [&](size_t i, auto io) SLUICE_LAMBDA {
      const VF k = hn::Load(d, s.k + i), q = hn::Load(d, s.q + i);
      const VF high = kVectorGate ? hn::Load(d, s.highs + i) : hn::Set(d, s.high);
      const VF low = kVectorGate ? hn::Load(d, s.lows + i) : hn::Set(d, s.low);
      const VF m0 = load(0, i, io), m1 = load(1, i, io), m2 = load(2, i, io), m3 = load(3, i, io);
      const auto update = [&](size_t j, VF m, VF change, VF& with_q) SLUICE_LAMBDA {
        m = hn::MulAdd(m, high, hn::MulAdd(m, low, hn::Mul(change, k)));
        io.Store(m, s.to + at[j] + i);
        with_q = hn::MulAdd(m, q, with_q);
      };
      prefetch();
      update(0, m0, d0, q0), update(1, m1, d1, q1), update(2, m2, d2, q2), update(3, m3, d3, q3);
    });
    const auto finish = [&](size_t j, VF with_q) SLUICE_LAMBDA {
      s.out[row(j)] = hn::ReduceSum(d, with_q) + (kIsScan ? s.skip * s.v[row(j)] : 0);
    };
    finish(0, q0), finish(1, q1), finish(2, q2), finish(3, q3);
  }
}

// Takes the sequence's tokens from `first` on.
HWY_MAYBE_UNUSED static void RunSteps(const RecurrenceTask& task, size_t first) {
  const Recurrence& r = task.r;
  const SequenceStates& sequence = task.sequence;
  const size_t keys = task.keys();
  const auto take = r.is_scan              ? TakeStep<true, false>
                    : task.HasVectorGate() ? TakeStep<false, true>
                                           : TakeStep<false, false>;
  float* reads = task.HasVectorGate() ? task.scratch.reads : task.scratch.keys;
  for (; first < sequence.tokens; first += kChunkTokens) {
    const Chunk chunk{first, std::min(kChunkTokens, sequence.tokens - first)};
    task.LoadKeys(chunk);
    Gates gates;
    const auto start = [&](size_t head) SLUICE_LAMBDA {
      task.LoadGates(chunk, head, gates);
      for (size_t t = 0; t < chunk.count && task.HasVectorGate(); ++t) {
        const float* decay = task.Row(task.scratch.decays, t);
        Multiply(task.K(t), decay, keys, task.Row(reads, t));
      }
    };
    task.ForEachPanel(start, [&](const StatePanel& panel) SLUICE_LAMBDA {
      const float* state = first == 0 ? sequence.source : sequence.After(first - 1);
      if (state == nullptr) {
        std::fill_n(sequence.After(0) + panel.offset, panel.rows * keys, 0.0f);
        state = sequence.After(0);
      }
      Step s = {};
      s.from = state + panel.offset;
      s.rows = panel.rows;
      s.keys = keys;
      s.skip = r.skip != nullptr ? r.skip[panel.head] : 0;
      for (size_t t = 0; t < chunk.count; ++t, s.from = s.to) {
        s.to = sequence.After(first + t) + panel.offset;
        s.k = task.K(t);
        s.read_k = task.Row(reads, t);
        s.q = task.Q(t);
        s.highs = task.Row(task.scratch.decays, t);
        s.lows = task.Row(task.scratch.decays, kChunkTokens + t);
        s.high = gates.high[t];
        s.low = gates.low[t];
        s.rate = gates.rate[t];
        s.v = FloatsAt(r.v, task.Token(chunk, t), panel.head) + panel.first_row;
        s.out = FloatsAt(r.out, task.Token(chunk, t), panel.head) + panel.first_row;
        s.from_memory = t == 0;
        take(s);
      }
    });
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_STEPS_INL_H_
