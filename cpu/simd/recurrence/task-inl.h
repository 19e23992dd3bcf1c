// What the two kernels for the delta rule and Mamba-2 share. For each token, both compute
//
//   M *= decay;  d = rate (v - M k);  M += d k';  out = M q
//
// In Mamba-2, d is rate v alone.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_TASK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_TASK_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_TASK_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_TASK_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "cpu/contracts/recurrence.h"
#include "cpu/simd/recurrence/decays-inl.h"
#include "cpu/simd/recurrence/layout-inl.h"
#include "cpu/simd/remainders-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Up to kChunkTokens tokens, numbered within their sequence.
struct Chunk {
  size_t first;
  size_t count;
};

// Up to PanelWidth() rows of one head.
struct StatePanel {
  size_t index;  // in its task
  size_t head;
  size_t first_row;
  size_t rows;
  size_t offset;  // of its first value, in a state
};

// One head's scalars for a chunk. With a vector gate, the decays here are 1.
struct Gates {
  static constexpr size_t kWhole = kChunkTokens;  // the index of the whole chunk's decay
  static constexpr size_t kSize = RoundUp(kWhole + 1, kMaxLanes);

  float rate[kSize];
  float high[kSize];
  float low[kSize];
};

HWY_INLINE float Dot(const float* a, const float* b, size_t count) {
  VF sum = hn::Zero(DF());
  ForEachVector(count, [&](size_t i, auto io) SLUICE_LAMBDA {
    sum = hn::MulAdd(io.Load(a + i), io.Load(b + i), sum);
  });
  return hn::ReduceSum(DF(), sum);
}

// out = a * b, for `count` values that are padded to whole vectors.
HWY_INLINE void Multiply(const float* a, const float* b, size_t count, float* out) {
  for (size_t i = 0; i < count; i += hn::Lanes(DF())) {
    hn::Store(hn::Mul(hn::Load(DF(), a + i), hn::Load(DF(), b + i)), DF(), out + i);
  }
}

struct RecurrenceTask {
  size_t keys() const { return r.k.size; }
  bool HasVectorGate() const { return r.g.size > 1; }
  float* Row(float* array, size_t row) const { return array + row * scratch.pitch; }
  float* K(size_t t) const { return Row(scratch.keys, t); }
  float* Q(size_t t) const { return Row(scratch.keys, kChunkTokens + t); }
  size_t Token(Chunk chunk, size_t t) const { return sequence.first_token + chunk.first + t; }

  // Calls start(head) before each head's panels, and visit(panel) for each.
  template <class Start, class Visit>
  HWY_INLINE void ForEachPanel(const Start& start, const Visit& visit) const {
    const size_t per_head = DivCeil(r.v.size, PanelWidth());
    for (size_t i = panels.first; i < panels.end;) {
      const size_t head = r.HeadOf(panels.key_head, i / per_head);
      start(head);
      for (size_t row = i % per_head * PanelWidth(); row < r.v.size && i < panels.end;
           row += PanelWidth(), ++i) {
        visit(StatePanel{i - panels.first, head, row, std::min(PanelWidth(), r.v.size - row),
                         (head * r.v.size + row) * keys()});
      }
    }
  }

  // Fills K and Q, with the norm and the scale applied.
  HWY_NOINLINE void LoadKeys(Chunk chunk) const {
    const auto load = [&](const Heads& from, size_t t, float factor, float* to) SLUICE_LAMBDA {
      const float* x = FloatsAt(from, Token(chunk, t), panels.key_head);
      const uintptr_t next = Address(x) + kChunkTokens * from.token_bytes;
      if (r.normalise) factor /= std::sqrt(Dot(x, x, keys()) + r.epsilon);
      hn::Store(hn::Zero(DF()), DF(), to + keys() / hn::Lanes(DF()) * hn::Lanes(DF()));
      ForEachVector(keys(), [&](size_t i, auto io) SLUICE_LAMBDA {
        if (chunk.count == kChunkTokens) PrefetchToL2(next + i * sizeof(float));
        io.Store(hn::Mul(io.Load(x + i), hn::Set(DF(), factor)), to + i);
      });
    };
    for (size_t t = 0; t < chunk.count; ++t) {
      load(r.k, t, 1, K(t));
      load(r.q, t, r.scale, Q(t));
    }
  }

  // A vector gate's decays go to the scratch: their high parts, and then their low ones.
  HWY_NOINLINE void LoadGates(Chunk chunk, size_t head, Gates& gates) const {
    gates = {};
    const float bias = r.dt_bias != nullptr ? r.dt_bias[head] : 0;
    for (size_t t = 0; t < chunk.count; ++t) {
      const float* rate = FloatsAt(r.rates, Token(chunk, t)) + head;
      PrefetchToL2(Address(rate) + kChunkTokens * r.rates.stride);
      gates.rate[t] = *rate + bias;
    }
    if (r.is_scan) Softplus(gates.rate, chunk.count);
    for (size_t t = 0; t < chunk.count; ++t) {
      if (HasVectorGate()) {
        float* high = Row(scratch.decays, t);
        std::fill(std::copy_n(FloatsAt(r.g, Token(chunk, t), head), keys(), high),
                  high + scratch.pitch, 0.0f);
        Decays(high, keys(), high, Row(scratch.decays, kChunkTokens + t));
      } else {
        gates.high[t] = r.is_scan ? gates.rate[t] * *FloatsAt(r.a, head)
                                  : *FloatsAt(r.g, Token(chunk, t), head);
        gates.high[Gates::kWhole] += gates.high[t];
      }
    }
    Decays(gates.high, Gates::kWhole + 1, gates.high, gates.low);
  }

  const Recurrence& r;
  const SequenceStates& sequence;
  const PanelRange panels;
  const RecurrenceScratch& scratch;
};

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_TASK_INL_H_
