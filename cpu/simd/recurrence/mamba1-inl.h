// Mamba-1's scan, with rows in the lanes. Each value of the state has its own decay, so chunks
// would share no work, and the exponentials are the cost.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_MAMBA1_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_MAMBA1_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_MAMBA1_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_MAMBA1_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/simd/recurrence/decays-inl.h"
#include "cpu/simd/recurrence/layout-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

// Takes one token into a panel. Turns `x` into the output.
HWY_INLINE void StepMamba1(const float* a, const float* b, const float* c, const float* rates,
                           const float* skips, size_t keys, float* state, float* x) {
  const DF d;
  for (size_t lane = 0; lane < PanelWidth(); lane += hn::Lanes(d)) {
    const VF rate = hn::LoadU(d, rates + lane), value = hn::LoadU(d, x + lane);
    const VF change = hn::Mul(rate, value);
    VF out = hn::Mul(hn::LoadU(d, skips + lane), value);
    for (size_t i = 0, at = lane; i < keys; ++i, at += PanelWidth()) {
      VF high, low, m = hn::Load(d, state + at);
      Decay(hn::Mul(rate, hn::Load(d, a + at)), high, low);
      m = hn::MulAdd(m, high, hn::MulAdd(m, low, hn::Mul(change, hn::Set(d, b[i]))));
      hn::Store(m, d, state + at);
      out = hn::MulAdd(m, hn::Set(d, c[i]), out);
    }
    hn::StoreU(out, d, x + lane);
  }
}

HWY_MAYBE_UNUSED static void ScanMamba1(const Recurrence& r, const SequenceStates& sequence,
                                        PanelRange panels, const RecurrenceScratch& scratch) {
  constexpr size_t kMostRows = 2 * kMaxLanes, kTokensAhead = 4;
  const size_t keys = r.k.size, group_rows = r.GroupSize() * r.v.size;
  float *state = scratch.states, *a = state + scratch.panel_floats;
  for (size_t panel = panels.first; panel < panels.end; ++panel) {
    const size_t first = panels.key_head * group_rows + panel * PanelWidth();
    const size_t rows = std::min(PanelWidth(), group_rows - panel * PanelWidth());
    size_t head[kMostRows] = {}, value[kMostRows] = {};
    float bias[kMostRows] = {}, skips[kMostRows] = {};
    if (rows < PanelWidth()) std::fill_n(a, scratch.panel_floats, 0.0f);
    for (size_t j = 0; j < rows; ++j) {
      head[j] = (first + j) / r.v.size, value[j] = (first + j) % r.v.size;
      if (r.dt_bias != nullptr) bias[j] = r.dt_bias[head[j]];
      if (r.skip != nullptr) skips[j] = r.skip[head[j]];
      if (r.v.size != 1) TransposeFloats(FloatsAt(r.a, head[j]), 0, 1, keys, a + j, PanelWidth());
    }
    if (r.v.size == 1) {
      TransposeFloats(FloatsAt(r.a, first), r.a.stride / sizeof(float), rows, keys, a,
                      PanelWidth());
    }
    LoadPanel(sequence.source, first * keys, rows, keys, state);
    for (size_t t = 0; t < sequence.tokens; ++t) {
      const size_t token = sequence.first_token + t;
      const float* dt = FloatsAt(r.rates, token);
      Prefetch(Address(dt + head[0]) + kTokensAhead * r.rates.stride);
      Prefetch(Address(FloatsAt(r.v, token, head[0])) + kTokensAhead * r.v.token_bytes);
      float rates[kMostRows] = {}, x[kMostRows] = {};
      for (size_t j = 0; j < rows; ++j) {
        rates[j] = dt[head[j]] + bias[j];
        x[j] = FloatsAt(r.v, token, head[j])[value[j]];
      }
      Softplus(rates, PanelWidth());
      StepMamba1(a, FloatsAt(r.k, token, panels.key_head), FloatsAt(r.q, token, panels.key_head),
                 rates, skips, keys, state, x);
      for (size_t j = 0; j < rows; ++j) FloatsAt(r.out, token, head[j])[value[j]] = x[j];
      if (sequence.KeepsStateAfter(t)) {
        StorePanel(state, rows, keys, sequence.After(t) + first * keys);
      }
    }
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_MAMBA1_INL_H_
