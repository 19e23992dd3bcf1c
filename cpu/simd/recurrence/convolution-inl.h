// The short causal convolution, with channels in the lanes. Taps and states keep each channel's
// values together, so they are transposed into *lines*: one time step of the task's channels.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_CONVOLUTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_CONVOLUTION_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_CONVOLUTION_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_CONVOLUTION_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/simd/recurrence/layout-inl.h"
#include "cpu/simd/remainders-inl.h"
#include "sluice/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

inline constexpr size_t kLine = kConvolvedChannels;
inline constexpr size_t kUsualHistory = 3;  // of four taps, which has interleaved loads and stores

HWY_INLINE void LoadHistory(const float* state, size_t history, size_t channels, float* lines) {
  const DF d;
  size_t i = 0;
  for (; history == kUsualHistory && i + hn::Lanes(d) <= channels; i += hn::Lanes(d)) {
    VF a, b, c;
    hn::LoadInterleaved3(d, state + i * history, a, b, c);
    hn::Store(a, d, lines + i), hn::Store(b, d, lines + kLine + i);
    hn::Store(c, d, lines + 2 * kLine + i);
  }
  TransposeFloats(state + i * history, history, channels - i, history, lines + i, kLine);
}

HWY_INLINE void StoreHistory(const float* lines, size_t history, size_t channels, float* state) {
  const DF d;
  size_t i = 0;
  for (; history == kUsualHistory && i + hn::Lanes(d) <= channels; i += hn::Lanes(d)) {
    hn::StoreInterleaved3(hn::Load(d, lines + i), hn::Load(d, lines + kLine + i),
                          hn::Load(d, lines + 2 * kLine + i), d, state + i * history);
  }
  TransposeFloats(lines + i, kLine, history, channels - i, state + i * history, history);
}

HWY_MAYBE_UNUSED static void Convolve(const Convolution& c, const SequenceStates& sequence,
                                      size_t first, size_t channels, float* scratch) {
  const DF d;
  const size_t count = c.taps.cols, history = count - 1;
  float *taps = scratch, *past = taps + count * kLine, *kept = past + count * kLine;
  TransposeFloats(FloatsAt(c.taps, first), c.taps.stride / sizeof(float), channels, count, taps,
                  kLine);
  if (sequence.source != nullptr) {
    LoadHistory(sequence.source + first * history, history, channels, past);
  } else {
    std::fill_n(past, history * kLine, 0.0f);
  }
  // Counted from the oldest in the state.
  const auto line = [&](size_t time) SLUICE_LAMBDA -> const float* {
    return time < history ? past + time * kLine
                          : FloatsAt(c.x, sequence.first_token + time - history) + first;
  };
  float* sums = kept + history * kLine;
  for (size_t t = 0; t < sequence.tokens; ++t) {
    const float* so_far = c.bias != nullptr ? c.bias + first : nullptr;
    const auto add = [&](const float* x, const float* tap, size_t i, auto io) SLUICE_LAMBDA {
      return hn::MulAdd(io.Load(x + i), io.Load(tap + i),
                        so_far != nullptr ? io.Load(so_far + i) : hn::Zero(d));
    };
    for (size_t j = 0; j < history; ++j, so_far = sums) {
      const float *x = line(t + j), *tap = taps + j * kLine;
      ForEachVector(channels, [&](size_t i, auto io)
                                  SLUICE_LAMBDA { io.Store(add(x, tap, i, io), sums + i); });
    }
    const float *x = line(t + history), *tap = taps + history * kLine;
    float* out = FloatsAt(c.out, sequence.first_token + t) + first;
    ForEachVector(channels, [&, silu = c.silu, x_ahead = 2 * c.x.stride,
                             out_ahead = 2 * c.out.stride](size_t i, auto io) SLUICE_LAMBDA {
      PrefetchToL2(Address(x + i) + x_ahead);
      PrefetchToL2(Address(out + i) + out_ahead);
      const VF sum = add(x, tap, i, io);
      io.Store(silu ? sluice::HWY_NAMESPACE::Silu(d, sum) : sum, out + i);
    });
    if (!sequence.KeepsStateAfter(t)) continue;
    for (size_t j = 0; j < history; ++j) std::copy_n(line(t + 1 + j), channels, kept + j * kLine);
    StoreHistory(kept, history, channels, sequence.After(t) + first * history);
  }
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_CONVOLUTION_INL_H_
