// The entry points of the delta rule, the selective scan and the short convolution.

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "backend/buffer.h"
#include "backend/recurrence.h"
#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/heads.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

HeadsArgument Named(const Argument& m) { return {AsHeads(m), m.name}; }

// 32-bit values, or none if they are null.
HeadsArgument Array(const char* name, const void* values, size_t count) {
  CheckArray(name, values, count, {});
  return {AsHeads(RowOfWords(values, values != nullptr ? count : 0)), name};
}

void CheckShape(const HeadsArgument& h, size_t tokens, size_t heads, size_t size) {
  if (h.tokens == tokens && h.heads == heads && h.size == size) return;
  Fail(SLUICE_INVALID_ARGUMENT, "%s is %zu x %zu x %zu; expected %zu x %zu x %zu", h.name, h.tokens,
       h.heads, h.size, tokens, heads, size);
}

void CheckShape(const Argument& m, size_t rows, size_t cols) {
  if (m.rows == rows && m.cols == cols) return;
  Fail(SLUICE_INVALID_ARGUMENT, "%s is %zu x %zu; expected %zu x %zu", m.name, m.rows, m.cols, rows,
       cols);
}

// The arguments of one call, around the two that it writes.
class Call {
 public:
  Call(const sluice_states* given, const HeadsArgument& out, size_t state_size)
      : out_(out), pool_(CheckMatrix("pool", Require("states", given).pool)) {
    const Argument initial =
        given->initial != nullptr ? CheckMatrix("initial", given->initial) : pool_;
    for (const Argument& m : {pool_, initial}) {
      if (m.cols == state_size) continue;
      Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu columns, but a state has %zu values", m.name,
           m.cols, state_size);
    }
    CheckCounts(*given);
    const auto count = static_cast<size_t>(given->sequences);
    states = {pool_,
              initial,
              count,
              out.tokens,
              given->starts,
              given->sources,
              given->destinations,
              std::max<size_t>(given->snapshots, 1),
              static_cast<size_t>(given->snapshot_rows)};
    CheckWritable(out);
    CheckApart(Named(pool_), out);
    CheckFloats(out);
    if (given->initial != nullptr) Reads({Named(initial)});
    for (const HeadsArgument& array :
         {Array("starts", given->starts, count + 1), Array("sources", given->sources, count),
          Array("destinations", given->destinations, count)}) {
      ReadsArray(array);
    }
  }

  void Reads(std::initializer_list<HeadsArgument> inputs) const {
    for (const HeadsArgument& input : inputs) {
      CheckSameMemory(input.First(), out_.First());
      ReadsArray(input);
    }
  }

  void ReadsArray(const HeadsArgument& input) const {
    CheckApart(input, out_);
    CheckApart(input, Named(pool_));
  }

  // Null if there is nothing to do.
  cpu::Cpu* CpuFor(sluice_context* context, const char* what) const {
    CheckSameMemory(pool_, out_.First());
    cpu::Cpu& cpu = context->CpuFor(what, out_.First());
    return out_.Empty() ? nullptr : &cpu;
  }

  States states = {};

 private:
  static void CheckFloats(const HeadsArgument& h) {
    if (h.dtype == SLUICE_F32) return;
    Fail(SLUICE_INVALID_ARGUMENT, "%s is %s; expected f32", h.name, DtypeName(h.dtype));
  }

  static void CheckApart(const HeadsArgument& input, const HeadsArgument& written) {
    CheckFloats(input);
    if (!Overlap(written, input)) return;
    Fail(SLUICE_INVALID_ARGUMENT, "%s overlaps %s", written.name, input.name);
  }

  void CheckCounts(const sluice_states& given) const {
    if (given.sequences < (out_.tokens != 0 ? 1 : 0) ||
        (given.starts == nullptr && out_.tokens % std::max(given.sequences, 1) != 0)) {
      Fail(SLUICE_INVALID_ARGUMENT, "sequences is %d, which cannot share %zu tokens%s",
           given.sequences, out_.tokens, given.starts == nullptr ? " equally" : "");
    }
    CheckNotNegative("snapshots", given.snapshots, "snapshot_rows", given.snapshot_rows);
    if (given.snapshots > 1 && given.snapshot_rows == 0) {
      Fail(SLUICE_INVALID_ARGUMENT, "snapshot_rows is 0, but %d snapshots each need their own row",
           given.snapshots);
    }
  }

  const HeadsArgument out_;
  const Argument pool_;
};

// What the delta rule and the scan both have, in the former's terms.
struct Mixer {
  // Returns the values in a state.
  size_t Check() const {
    CheckShape(k, v.tokens, k.heads, k.size);
    CheckShape(q, v.tokens, k.heads, k.size);
    CheckShape(out, v.tokens, v.heads, v.size);
    CheckShape(rates, v.tokens, v.heads);
    if (k.heads == 0 || k.size == 0 || v.heads % k.heads != 0) {
      Fail(SLUICE_INVALID_ARGUMENT,
           "%s has %zu heads of size %zu; expected a divisor of the %zu heads of %s, and no 0",
           k.name, k.heads, k.size, v.heads, v.name);
    }
    return SaturatingMulAdd(SaturatingMulAdd(v.heads, v.size), k.size);
  }

  Recurrence In(const Call& call) const {
    call.Reads({q, k, v, Named(rates)});
    return {q, k, v, out, rates, call.states};
  }

  HeadsArgument q, k, v;
  Argument rates;
  HeadsArgument out;
};

HeadsArgument Values(const char* name, const sluice_heads* heads) {
  return CheckHeads(name, heads, Role::kValues);
}

}  // namespace
}  // namespace sluice

using sluice::Argument;
using sluice::Call;
using sluice::CheckMatrix;
using sluice::CheckShape;
using sluice::Guard;
using sluice::Require;
using sluice::Values;

sluice_status sluice_delta_rule(sluice_context* context, const sluice_delta_options* options,
                                const sluice_states* states, const sluice_heads* q,
                                const sluice_heads* k, const sluice_heads* v, const sluice_heads* g,
                                const sluice_matrix* beta, const sluice_heads* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice_delta_options read = sluice::ReadOptions(options);
    const sluice::Mixer mixer{Values("q", q), Values("k", k), Values("v", v),
                              CheckMatrix("beta", beta), Values("out", out)};
    const Call call(states, mixer.out, mixer.Check());
    const sluice::HeadsArgument gate = Values("g", g);
    CheckShape(gate, mixer.v.tokens, mixer.v.heads, gate.size == 1 ? 1 : mixer.k.size);
    call.Reads({gate});
    sluice::Recurrence r = mixer.In(call);
    r.g = gate;
    r.tiled = read.tiled != 0;
    r.scale = read.scale != 0 ? read.scale : 1 / std::sqrt(static_cast<float>(r.k.size));
    r.normalise = read.normalise != 0;
    r.epsilon = read.epsilon;
    if (auto* cpu = call.CpuFor(context, "the delta rule")) cpu->RunRecurrence(r);
  });
}

sluice_status sluice_selective_scan(sluice_context* context, const sluice_scan_options* options,
                                    const sluice_states* states, const sluice_heads* x,
                                    const sluice_matrix* dt, const sluice_matrix* a,
                                    const sluice_heads* b, const sluice_heads* c,
                                    const sluice_heads* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice_scan_options read = sluice::ReadOptions(options);
    const sluice::Mixer mixer{Values("c", c), Values("b", b), Values("x", x), CheckMatrix("dt", dt),
                              Values("out", out)};
    const Call call(states, mixer.out, mixer.Check());
    const Argument decay = CheckMatrix("a", a);
    CheckShape(decay, mixer.v.heads, decay.cols == 1 ? 1 : mixer.k.size);
    call.Reads({sluice::Named(decay)});
    call.ReadsArray(sluice::Array("dt_bias", read.dt_bias, mixer.v.heads));
    call.ReadsArray(sluice::Array("skip", read.skip, mixer.v.heads));
    sluice::Recurrence r = mixer.In(call);
    r.is_scan = true;
    r.a = decay;
    r.dt_bias = read.dt_bias;
    r.skip = read.skip;
    if (auto* cpu = call.CpuFor(context, "the selective scan")) cpu->RunRecurrence(r);
  });
}

sluice_status sluice_causal_conv(sluice_context* context, const sluice_conv_options* options,
                                 const sluice_states* states, const sluice_matrix* taps,
                                 const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice_conv_options read = sluice::ReadOptions(options);
    const Argument weights = CheckMatrix("taps", taps), in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    sluice::CheckSameShape(in, result);
    if (weights.rows != in.cols || weights.cols < 2) {
      sluice::Fail(SLUICE_INVALID_ARGUMENT,
                   "taps is %zu x %zu; expected 2 or more for each of the %zu channels of x",
                   weights.rows, weights.cols, in.cols);
    }
    const Call call(states, sluice::Named(result),
                    sluice::SaturatingMulAdd(in.cols, weights.cols - 1));
    call.Reads({sluice::Named(weights), sluice::Named(in)});
    call.ReadsArray(sluice::Array("bias", read.bias, in.cols));
    if (auto* cpu = call.CpuFor(context, "the convolution")) {
      cpu->RunConvolution({weights, in, result, read.bias, read.silu != 0, call.states});
    }
  });
}
