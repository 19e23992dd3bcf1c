// The kernel for prompts, with values in the lanes. For a chunk of tokens it multiplies the state
// by all their k and q, solves for each token's d in turn, and then adds every d k' to the state.
// That is three multiply-adds for each value and token on the register tile, or two for Mamba-2.
//
// Decays are running products and are never divided by, so a strong one cannot overflow.

#if defined(SLUICE_CPU_SIMD_RECURRENCE_CHUNKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SLUICE_CPU_SIMD_RECURRENCE_CHUNKS_INL_H_
#undef SLUICE_CPU_SIMD_RECURRENCE_CHUNKS_INL_H_
#else
#define SLUICE_CPU_SIMD_RECURRENCE_CHUNKS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/simd/recurrence/task-inl.h"
#include "cpu/simd/register_tile-inl.h"
#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::HWY_NAMESPACE {

static_assert(kChunkTokens % kTileRows == 0);

// The products of a chunk's k, and then of its q, with each k that is not later.
using Gram = float[2 * kChunkTokens][kChunkTokens];

// What a chunk does to every row of one head.
struct ChunkPlan {
  Gates gates;
  Gram gram;                   // each times the decay between its two tokens
  float before[kChunkTokens];  // the decay from the chunk's start through each token
  float after[kChunkTokens];   // and from each token to the chunk's end
};

struct GramOperands : WithoutPrefetch, F32 {
  static constexpr size_t kRows = 3, kCols = 4;

  static HWY_INLINE VF Start(size_t /*row*/, size_t /*col*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t row, size_t i) const {
    return hn::Load(DF(), rows + row * pitch + i * hn::Lanes(DF()));
  }
  HWY_INLINE VF Right(size_t col, size_t i) const {
    return hn::Load(DF(), cols + col * pitch + i * hn::Lanes(DF()));
  }
  HWY_INLINE void Finish(size_t row, size_t col, VF sum) const {
    out[row * kChunkTokens + col] = hn::ReduceSum(DF(), sum);
  }

  const float* rows;
  const float* cols;
  size_t pitch;
  float* out;
};

// A scalar gate factors out of these, so a group of heads shares them.
HWY_MAYBE_UNUSED HWY_NOINLINE static void MultiplyKeys(const RecurrenceTask& task, Gram& gram) {
  constexpr size_t kRows = GramOperands::kRows, kCols = GramOperands::kCols;
  for (size_t row = task.r.is_scan ? kChunkTokens : 0; row < 2 * kChunkTokens; row += kRows) {
    for (size_t col = 0; col < row % kChunkTokens + kRows; col += kCols) {
      RegisterTile<kRows, kCols>::Run(
          GramOperands{{}, {}, task.K(row), task.K(col), task.scratch.pitch, &gram[row][col]},
          DivCeil(task.keys(), hn::Lanes(DF())));
    }
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE static void PlanScalarGate(const Gram& shared, ChunkPlan& plan,
                                                         size_t count) {
  float so_far = 1, since[kChunkTokens] = {};
  for (size_t t = 0; t < count; ++t) {
    const float decay = plan.gates.high[t];
    plan.before[t] = so_far *= decay;
    for (size_t u = 0; u < kChunkTokens; ++u) {
      since[u] = u == t ? 1 : since[u] * decay;
      plan.gram[t][u] = since[u] * shared[t][u];
      plan.gram[kChunkTokens + t][u] = since[u] * shared[kChunkTokens + t][u];
    }
  }
  std::copy_n(since, kChunkTokens, plan.after);
}

// Folds the decays into the keys. Leaves the whole chunk's in the place of the first token's.
HWY_MAYBE_UNUSED HWY_NOINLINE static void PlanVectorGate(const RecurrenceTask& task, Chunk chunk,
                                                         size_t head, ChunkPlan& plan) {
  const DF d;
  const RecurrenceScratch& scratch = task.scratch;
  const size_t keys = task.keys();
  float* so_far = scratch.decays;
  for (size_t t = 0; t < chunk.count; ++t) {
    const float *decay = task.Row(scratch.decays, t), *k = task.K(t), *q = task.Q(t);
    for (size_t u = 0; u < t; ++u) {
      float* earlier = task.Row(scratch.writes, u);
      VF with_k = hn::Zero(d), with_q = with_k;
      for (size_t i = 0; i < keys; i += hn::Lanes(d)) {
        const VF decayed = hn::Mul(hn::Load(d, earlier + i), hn::Load(d, decay + i));
        hn::Store(decayed, d, earlier + i);
        with_k = hn::MulAdd(decayed, hn::Load(d, k + i), with_k);
        with_q = hn::MulAdd(decayed, hn::Load(d, q + i), with_q);
      }
      plan.gram[t][u] = hn::ReduceSum(d, with_k);
      plan.gram[kChunkTokens + t][u] = hn::ReduceSum(d, with_q);
    }
    plan.gram[kChunkTokens + t][t] = Dot(k, q, keys);
    std::copy_n(k, RoundUp(keys, hn::Lanes(d)), task.Row(scratch.writes, t));
    if (t != 0) Multiply(so_far, decay, keys, so_far);
    Multiply(k, so_far, keys, task.Row(scratch.reads, t));
    Multiply(q, so_far, keys, task.Row(scratch.reads, kChunkTokens + t));
    plan.before[t] = plan.after[t] = 1;
  }
  ForEachVector(keys, [&](size_t i, auto io) SLUICE_LAMBDA {
    VF sum = hn::Zero(d);
    for (size_t t = 0; t < chunk.count; ++t) {
      sum = hn::Add(sum, io.Load(FloatsAt(task.r.g, task.Token(chunk, t), head) + i));
    }
    hn::Store(sum, d, so_far + i);
  });
  Decays(so_far, keys, so_far, task.Row(scratch.decays, kChunkTokens));
}

// Rows of keys times a panel of the state.
struct ReadOperands : WithoutPrefetch, F32 {
  static HWY_INLINE VF Start(size_t /*row*/, size_t /*vector*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t row, size_t i) const { return hn::Set(DF(), keys[row * pitch + i]); }
  HWY_INLINE VF Right(size_t vector, size_t i) const {
    return hn::Load(DF(), state + i * PanelWidth() + vector * hn::Lanes(DF()));
  }
  HWY_INLINE void Finish(size_t row, size_t vector, VF sum) const {
    hn::Store(sum, DF(), out + row * PanelWidth() + vector * hn::Lanes(DF()));
  }

  const float* keys;
  size_t pitch;
  const float* state;
  float* out;
};

// Decays some keys' lines of a panel, and adds each token's k times its change.
template <bool kVectorGate>
struct WriteOperands : WithoutPrefetch, F32 {
  HWY_INLINE float* At(size_t key, size_t vector) const {
    return state + key * PanelWidth() + vector * hn::Lanes(DF());
  }
  static HWY_INLINE VF Start(size_t /*key*/, size_t /*vector*/) { return hn::Zero(DF()); }
  HWY_INLINE VF Left(size_t key, size_t t) const { return hn::Set(DF(), keys[t * pitch + key]); }
  HWY_INLINE VF Right(size_t vector, size_t t) const {
    return hn::Load(DF(), changes + t * PanelWidth() + vector * hn::Lanes(DF()));
  }
  HWY_INLINE void Finish(size_t key, size_t vector, VF sum) const {
    const VF m = hn::Load(DF(), At(key, vector));
    sum = hn::MulAdd(m, hn::Set(DF(), lows[kVectorGate ? key : 0]), sum);
    hn::Store(hn::MulAdd(m, hn::Set(DF(), highs[kVectorGate ? key : 0]), sum), DF(),
              At(key, vector));
  }
  HWY_INLINE void Advance(size_t count) {
    state += count * PanelWidth();
    keys += count;
    if constexpr (kVectorGate) highs += count, lows += count;
  }

  const float* keys;
  size_t pitch;
  const float* changes;
  float* state;
  // In memory even for a scalar gate, as the tile leaves no register for them.
  const float* highs;
  const float* lows;
};

template <bool kVectorGate>
HWY_NOINLINE void WritePanel(WriteOperands<kVectorGate> operands, size_t keys, size_t tokens) {
  const size_t tall = keys / kChunkTokens * kChunkTokens;
  for (size_t key = 0; key < tall; key += kTileRows, operands.Advance(kTileRows)) {
    RegisterTile<kTileRows, 2>::Run(operands, tokens);
  }
  for (size_t key = tall; key < keys; key += 4, operands.Advance(4)) {
    RegisterTile<4, 2>::Run(operands, tokens);
  }
}

// Turns `sums`, the old state's products with each k and then each q, into the outputs, and into
// what each token adds to the state. No token reads a later one, which might hold NaN.
template <bool kIsScan>
HWY_NOINLINE void Solve(const RecurrenceTask& task, Chunk chunk, const StatePanel& panel,
                        const ChunkPlan& plan, float* HWY_RESTRICT sums,
                        float* HWY_RESTRICT changes) {
  const DF d;
  const Recurrence& r = task.r;
  const size_t lanes = hn::Lanes(d), width = PanelWidth(), rows = panel.rows;
  const VF skip = hn::Set(d, r.skip != nullptr ? r.skip[panel.head] : 0);
  size_t v_step = r.v.token_bytes / sizeof(float);
  size_t out_step = r.out.token_bytes / sizeof(float);
  const float* values = FloatsAt(r.v, task.Token(chunk, 0), panel.head) + panel.first_row;
  float* outs = FloatsAt(r.out, task.Token(chunk, 0), panel.head) + panel.first_row;
  float padded[kChunkTokens * 2 * kMaxLanes];
  if (rows < width) {
    for (size_t t = 0; t < chunk.count; ++t) {
      float* line = padded + t * width;
      std::fill(std::copy_n(values + t * v_step, rows, line), line + width, 0.0f);
    }
    values = outs = padded;
    v_step = out_step = width;
  }
  HWY_UNROLL(12)
  for (size_t t = 0; t < kChunkTokens; ++t) {
    if (t == chunk.count) break;
    const float* v = values + t * v_step;
    float* out = outs + t * out_step;
    float* own = sums + t * width;
    const float* with_q = own + kChunkTokens * width;
    const VF before = hn::Set(d, plan.before[t]);
    VF d0 = hn::LoadU(d, v), d1 = hn::LoadU(d, v + lanes);
    VF out0 = hn::Mul(before, hn::Load(d, with_q));
    VF out1 = hn::Mul(before, hn::Load(d, with_q + lanes));
    if constexpr (kIsScan) {
      out0 = hn::MulAdd(skip, d0, out0), out1 = hn::MulAdd(skip, d1, out1);
    } else {
      d0 = hn::NegMulAdd(before, hn::Load(d, own), d0);
      d1 = hn::NegMulAdd(before, hn::Load(d, own + lanes), d1);
    }
    HWY_UNROLL(12)
    for (size_t u = 0; u < t; ++u) {
      const VF e0 = hn::Load(d, sums + u * width), e1 = hn::Load(d, sums + u * width + lanes);
      const VF k = hn::Set(d, plan.gram[t][u]), q = hn::Set(d, plan.gram[kChunkTokens + t][u]);
      if constexpr (!kIsScan) d0 = hn::NegMulAdd(k, e0, d0), d1 = hn::NegMulAdd(k, e1, d1);
      out0 = hn::MulAdd(q, e0, out0), out1 = hn::MulAdd(q, e1, out1);
    }
    const VF rate = hn::Set(d, plan.gates.rate[t]), after = hn::Set(d, plan.after[t]);
    const VF q = hn::Set(d, plan.gram[kChunkTokens + t][t]);
    d0 = hn::Mul(d0, rate), d1 = hn::Mul(d1, rate);
    hn::Store(d0, d, own), hn::Store(d1, d, own + lanes);
    hn::Store(hn::Mul(d0, after), d, changes + t * width);
    hn::Store(hn::Mul(d1, after), d, changes + t * width + lanes);
    hn::StoreU(hn::MulAdd(q, d0, out0), d, out);
    hn::StoreU(hn::MulAdd(q, d1, out1), d, out + lanes);
  }
  for (size_t t = 0; rows < width && t < chunk.count; ++t) {
    std::copy_n(padded + t * width, rows,
                FloatsAt(r.out, task.Token(chunk, t), panel.head) + panel.first_row);
  }
}

HWY_MAYBE_UNUSED HWY_NOINLINE static void UpdatePanel(const RecurrenceTask& task, Chunk chunk,
                                                      const StatePanel& panel,
                                                      const ChunkPlan& plan) {
  const RecurrenceScratch& scratch = task.scratch;
  float* state = scratch.states + panel.index * scratch.panel_floats;
  alignas(kCacheLine) float sums[2 * kChunkTokens * 2 * kMaxLanes];
  alignas(kCacheLine) float changes[kChunkTokens * 2 * kMaxLanes];
  float* reads = task.HasVectorGate() ? scratch.reads : scratch.keys;
  for (size_t row = task.r.is_scan ? kChunkTokens : 0; row < 2 * kChunkTokens; row += kTileRows) {
    const size_t first = row % kChunkTokens;
    if (first >= chunk.count) continue;
    // Only now: tokens are a power of two apart, so a cache set has room for few of them.
    for (size_t t = first; t < std::min(first + kTileRows, chunk.count); ++t) {
      const auto prefetch = [&](const Heads& of) SLUICE_LAMBDA {
        const uintptr_t start =
            Address(FloatsAt(of, task.Token(chunk, t), panel.head) + panel.first_row);
        for (uintptr_t at = start / kCacheLine * kCacheLine;
             at < start + panel.rows * sizeof(float); at += kCacheLine) {
          PrefetchToL2(at);
        }
      };
      if (task.r.is_scan || row < kChunkTokens) prefetch(task.r.v);
      if (row >= kChunkTokens) prefetch(task.r.out);
    }
    RegisterTile<kTileRows, 2>::Run(
        ReadOperands{{}, {}, task.Row(reads, row), scratch.pitch, state, sums + row * PanelWidth()},
        task.keys());
  }
  (task.r.is_scan ? Solve<true> : Solve<false>)(task, chunk, panel, plan, sums, changes);
  if (task.HasVectorGate()) {
    const float *highs = scratch.decays, *lows = task.Row(scratch.decays, kChunkTokens);
    WritePanel<true>({{}, {}, scratch.writes, scratch.pitch, changes, state, highs, lows},
                     task.keys(), chunk.count);
  } else {
    const float *highs = plan.gates.high + Gates::kWhole, *lows = plan.gates.low + Gates::kWhole;
    WritePanel<false>({{}, {}, scratch.keys, scratch.pitch, changes, state, highs, lows},
                      task.keys(), chunk.count);
  }
}

// Takes the sequence's first `tokens`. The tiles also pass over a short chunk's unused rows of
// scratch, whose results are not read.
HWY_MAYBE_UNUSED static void RunChunks(const RecurrenceTask& task, size_t tokens) {
  const RecurrenceScratch& scratch = task.scratch;
  const auto nothing = [](size_t /*head*/) {};
  task.ForEachPanel(nothing, [&](const StatePanel& panel) SLUICE_LAMBDA {
    LoadPanel(task.sequence.source, panel.offset, panel.rows, task.keys(),
              scratch.states + panel.index * scratch.panel_floats);
  });
  Gram shared = {};
  ChunkPlan plan = {};
  for (size_t first = 0; first < tokens; first += kChunkTokens) {
    const Chunk chunk{first, std::min(kChunkTokens, tokens - first)};
    task.LoadKeys(chunk);
    if (!task.HasVectorGate()) MultiplyKeys(task, shared);
    const auto start = [&](size_t head) SLUICE_LAMBDA {
      task.LoadGates(chunk, head, plan.gates);
      if (task.HasVectorGate()) return PlanVectorGate(task, chunk, head, plan);
      PlanScalarGate(shared, plan, chunk.count);
    };
    task.ForEachPanel(start, [&](const StatePanel& panel)
                                 SLUICE_LAMBDA { UpdatePanel(task, chunk, panel, plan); });
  }
  task.ForEachPanel(nothing, [&](const StatePanel& panel) SLUICE_LAMBDA {
    StorePanel(scratch.states + panel.index * scratch.panel_floats, panel.rows, task.keys(),
               task.sequence.After(tokens - 1) + panel.offset);
  });
}

}  // namespace sluice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SLUICE_CPU_SIMD_RECURRENCE_CHUNKS_INL_H_
