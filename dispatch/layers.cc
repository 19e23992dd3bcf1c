// The entry points that multiply by weights.

#include "backend/layers.h"

#include <vector>

#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/layer_checks.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

const Weights& CheckWeights(sluice_context& context, const char* name, const sluice_weights* handle,
                            const Argument& out) {
  const Weights& weights = *Require(name, handle).stored;
  context.CheckServes(name, weights);
  CheckUntouched(name, weights, out);
  context.KeepAlive(*handle);
  return weights;
}

Ffn CheckFfn(sluice_context& context, sluice_activation f, const Gating& gating,
             const sluice_expert& layers, const Argument& x, const Argument& out) {
  const Ffn ffn{f, gating,
                layers.gate != nullptr ? &CheckWeights(context, "gate", layers.gate, out) : nullptr,
                &CheckWeights(context, "up", layers.up, out),
                &CheckWeights(context, "down", layers.down, out)};
  CheckShapes(ffn, x, out);
  return ffn;
}

// The last of `layers` so far, against x and the others.
void CheckApart(const Linear* layers, size_t last, const Matrix& x) {
  const Linear& layer = layers[last];
  if (Overlap(layer.out, x)) Fail(SLUICE_INVALID_ARGUMENT, "outs[%zu] overlaps x", last);
  const auto check_untouched = [&](size_t out, size_t weights) {
    const Weights& of = *layers[weights].weights;
    if (Overlap(of.borrowed, layers[out].out) || Overlap(of.borrowed_bias, layers[out].out)) {
      Fail(SLUICE_INVALID_ARGUMENT, "outs[%zu] overlaps the memory that weights[%zu] borrows", out,
           weights);
    }
  };
  for (size_t i = 0; i < last; ++i) {
    if (Overlap(layer.out, layers[i].out)) {
      Fail(SLUICE_INVALID_ARGUMENT, "outs[%zu] overlaps outs[%zu]", last, i);
    }
    check_untouched(last, i);
    check_untouched(i, last);
  }
}

void CheckOnCpu(const char* name, const sluice_weights* weights) {
  if (weights != nullptr && weights->stored->device != kOnCpu) {
    Fail(SLUICE_UNSUPPORTED, "%s is on %s, but experts run only on a CPU", name,
         weights->stored->backend);
  }
}

}  // namespace
}  // namespace sluice

using sluice::Argument;
using sluice::CheckMatrix;
using sluice::CheckWeights;
using sluice::Fail;
using sluice::Guard;
using sluice::Require;
using sluice::Weights;

sluice_status sluice_linear(sluice_context* context, const sluice_weights* weights,
                            const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Argument in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    const Weights& layer = CheckWeights(*context, "weights", weights, result);
    sluice::CheckEnds(in, "weights", layer.inputs, "weights", layer.outputs, result);
    context->RunLayers(sluice::Ffn::Linear(layer), in, result);
  });
}

sluice_status sluice_ffn(sluice_context* context, sluice_activation f,
                         const sluice_gate_options* options, const sluice_weights* gate,
                         const sluice_weights* up, const sluice_weights* down,
                         const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckActivation(f);
    const Argument in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    const sluice::Gating gating = sluice::ReadOptions(options);
    context->RunLayers(sluice::CheckFfn(*context, f, gating, {gate, up, down}, in, result), in,
                       result);
  });
}

sluice_status sluice_linear_group(sluice_context* context, const sluice_weights* const* weights,
                                  int32_t count, const sluice_matrix* x,
                                  const sluice_matrix* outs) {
  return Guard(__func__, [&] {
    Require("context", context);
    if (count < 0 || count > int32_t{sluice::kMaxGroupLayers}) {
      Fail(SLUICE_INVALID_ARGUMENT, "count is %d; expected 0 to %zu", count,
           sluice::kMaxGroupLayers);
    }
    const Argument in = CheckMatrix("x", x);
    if (count == 0) return;
    Require("weights", weights);
    Require("outs", outs);
    sluice::Linear layers[sluice::kMaxGroupLayers];
    for (int32_t i = 0; i < count; ++i) {
      sluice::CheckEntry("layer", i, [&] {
        const Argument result = CheckMatrix("out", &outs[i]);
        const Weights& layer = CheckWeights(*context, "weights", weights[i], result);
        sluice::CheckEnds(in, "weights", layer.inputs, "weights", layer.outputs, result);
        context->BackendFor({&in, &result});
        layers[i] = {&layer, result};
      });
      sluice::CheckApart(layers, i, in);
    }
    context->RunLinearGroup(layers, count, in);
  });
}

sluice_status sluice_experts(sluice_context* context, sluice_activation f,
                             const sluice_gate_options* options, const sluice_expert* experts,
                             int32_t count, const sluice_routing* routing, const sluice_matrix* x,
                             const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckActivation(f);
    const sluice::Gating gating = sluice::ReadOptions(options);
    const Argument in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    sluice::CheckSameTokens(in, result);
    if (count < 0) Fail(SLUICE_INVALID_ARGUMENT, "count is %d; it may not be negative", count);
    if (count > 0) Require("experts", experts);
    Require("routing", routing);
    // Only now is it known that the routing is in host memory.
    sluice::cpu::Cpu& cpu = context->CpuFor("experts", in);
    const sluice::Routing slots = sluice::CheckRouting(*routing, result);
    const auto check = [&](size_t i) {
      sluice::CheckEntry("expert", i, [&] {
        sluice::CheckOnCpu("gate", experts[i].gate);
        sluice::CheckOnCpu("up", experts[i].up);
        sluice::CheckOnCpu("down", experts[i].down);
        sluice::CheckFfn(*context, f, gating, experts[i], in, result);
      });
    };
    const auto expert = [&](size_t i) {
      const auto [gate, up, down] = experts[i];
      return sluice::ExpertLayers{gate != nullptr ? gate->stored.get() : nullptr, up->stored.get(),
                                  down->stored.get()};
    };
    const auto run = [&](const auto& at, sluice::Mixture::Known known) {
      if (result.Empty()) return;
      cpu.RunExperts({f, gating, {static_cast<size_t>(count), at}, known, false, slots}, in,
                     result);
    };
    if (!context->IsRecording()) {
      slots.Check(count);
      slots.ForEachNamed(count, check);
      return run(expert, sluice::Mixture::Known::kNamed);
    }
    // A replay may name any of them.
    std::vector<sluice::ExpertLayers> all;
    for (int32_t i = 0; i < count; ++i) {
      check(i);
      all.push_back(expert(i));
    }
    run(context->Keep([all](size_t i) { return all[i]; }), sluice::Mixture::Known::kAll);
  });
}
