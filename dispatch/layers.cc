// The entry points that make or use weights.

#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

// Borrowed weights must stay unchanged.
void CheckUntouched(const char* name, const Weights& weights, const Argument& out) {
  if (Overlap(weights.borrowed, out)) {
    Fail(SLUICE_INVALID_ARGUMENT, "out overlaps the memory that %s borrows", name);
  }
}

const Weights& CheckWeights(sluice_context& context, const char* name, const sluice_weights* handle,
                            const Argument& out) {
  const Weights& weights = *Require(name, handle).stored;
  context.CheckServes(name, weights);
  CheckUntouched(name, weights, out);
  return weights;
}

// `x` enters the layer `first`, and `out` leaves the layer `last`.
void CheckEnds(const Argument& x, const char* first, size_t inputs, const char* last,
               size_t outputs, const Argument& out) {
  if (x.cols != inputs) {
    Fail(SLUICE_INVALID_ARGUMENT, "x has %zu columns, but %s expects %zu inputs", x.cols, first,
         inputs);
  }
  if (out.cols != outputs) {
    Fail(SLUICE_INVALID_ARGUMENT, "out has %zu columns, but %s gives %zu outputs", out.cols, last,
         outputs);
  }
  if (x.rows != out.rows) {
    Fail(SLUICE_INVALID_ARGUMENT, "x has %zu rows, but out has %zu", x.rows, out.rows);
  }
  CheckSameMemory(x, out);
}

void CheckJoints(const Ffn& ffn) {
  const Weights& up = *ffn.up;
  if (ffn.gate == nullptr && !ffn.gating.Plain()) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "options sets limit or up_offset, which need a gate, but gate is NULL");
  }
  if (ffn.gate != nullptr && (ffn.gate->outputs != up.outputs || ffn.gate->inputs != up.inputs)) {
    Fail(SLUICE_INVALID_ARGUMENT, "gate has shape %zu x %zu, but up has shape %zu x %zu",
         ffn.gate->outputs, ffn.gate->inputs, up.outputs, up.inputs);
  }
  if (ffn.down->inputs != up.outputs) {
    Fail(SLUICE_INVALID_ARGUMENT, "up gives %zu outputs, but down expects %zu inputs", up.outputs,
         ffn.down->inputs);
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
using sluice::Role;
using sluice::Weights;

sluice_status sluice_weights_create(sluice_context* context, const sluice_matrix* matrix,
                                    const sluice_weights_options* options, sluice_weights** out) {
  return Guard(__func__, [&] {
    Require("out", out) = nullptr;
    Require("context", context);
    const Argument source = CheckMatrix("matrix", matrix, Role::kWeights);
    const sluice_weights_options read = sluice::ReadOptions(options);
    *out = new sluice_weights{context->CreateWeights(source, read)};
  });
}

void sluice_weights_destroy(sluice_weights* weights) { delete weights; }

const char* sluice_weights_backend(const sluice_weights* weights) {
  const char* name = nullptr;
  Guard(__func__, [&] { name = Require("weights", weights).stored->backend; });
  return name;
}

sluice_status sluice_weights_read(const sluice_weights* weights, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    const Weights& stored = *Require("weights", weights).stored;
    const Argument result = CheckMatrix("out", out, Role::kWeights);
    if (result.rows != stored.outputs || result.cols != stored.inputs) {
      Fail(SLUICE_INVALID_ARGUMENT, "out has shape %zu x %zu, but weights has shape %zu x %zu",
           result.rows, result.cols, stored.outputs, stored.inputs);
    }
    if (result.dtype != stored.dtype) {
      Fail(SLUICE_INVALID_ARGUMENT, "out has dtype %s, but weights has dtype %s",
           sluice::DtypeName(result.dtype), sluice::DtypeName(stored.dtype));
    }
    if (result.memory != SLUICE_HOST) {
      Fail(SLUICE_UNSUPPORTED, "out is in CUDA memory; expected host memory");
    }
    sluice::CheckUntouched("weights", stored, result);
    if (!result.Empty()) stored.Read(result);
  });
}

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
    const sluice::Ffn ffn{f, sluice::ReadOptions(options),
                          gate != nullptr ? &CheckWeights(*context, "gate", gate, result) : nullptr,
                          &CheckWeights(*context, "up", up, result),
                          &CheckWeights(*context, "down", down, result)};
    sluice::CheckJoints(ffn);
    sluice::CheckEnds(in, "up", ffn.up->inputs, "down", ffn.down->outputs, result);
    context->RunLayers(ffn, in, result);
  });
}
