// The entry points that work on values alone.

#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

using sluice::Argument;
using sluice::CheckElementwise;
using sluice::CheckMatrix;
using sluice::Guard;
using sluice::Require;

sluice_status sluice_activate(sluice_context* context, sluice_activation f, const sluice_matrix* x,
                              const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckActivation(f);
    const Argument in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    CheckElementwise(in, result);
    sluice::Backend& backend = context->BackendFor({&in, &result});
    if (!result.Empty()) backend.Activate(f, in, result);
  });
}

sluice_status sluice_gate(sluice_context* context, sluice_activation f,
                          const sluice_gate_options* options, const sluice_matrix* gate,
                          const sluice_matrix* up, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckActivation(f);
    const sluice::Gating gating = sluice::ReadOptions(options);
    const Argument gates = CheckMatrix("gate", gate);
    const Argument ups = CheckMatrix("up", up);
    const Argument result = CheckMatrix("out", out);
    CheckElementwise(gates, result);
    CheckElementwise(ups, result);
    sluice::Backend& backend = context->BackendFor({&gates, &ups, &result});
    if (!result.Empty()) backend.Gate(f, gating, gates, ups, result);
  });
}

sluice_status sluice_softmax(sluice_context* context, const sluice_softmax_options* options,
                             const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice::Softmax softmax = sluice::ReadOptions(options);
    const Argument in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    CheckElementwise(in, result);
    const Argument begin = sluice::CheckPerRow("begin", softmax.begin, result);
    const Argument end = sluice::CheckPerRow("end", softmax.end, result);
    sluice::Backend& backend = context->BackendFor({&in, &result, &begin, &end});
    if (!result.Empty()) backend.RunSoftmax(softmax, in, result);
  });
}

sluice_status sluice_convert(sluice_context* context, const sluice_matrix* x,
                             const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Argument in = CheckMatrix("x", x, sluice::Role::kWeights);
    const Argument result = CheckMatrix("out", out, sluice::Role::kWeights);
    sluice::CheckSameShape(in, result);
    sluice::CheckConversion(in, result);
    sluice::Backend& backend = context->BackendFor({&in, &result});
    if (!result.Empty()) backend.Convert(in, result);
  });
}
