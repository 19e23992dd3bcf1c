// The entry points that make, describe and destroy weights.

#include <cinttypes>

#include "backend/layers.h"
#include "cpu/cpu.h"
#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/layer_checks.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

using sluice::Argument;
using sluice::CheckMatrix;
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
    sluice::CheckArrangement(source, read);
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
    sluice::CheckHoldsOriginal("weights", stored, result);
    sluice::CheckUntouched("weights", stored, result);
    if (!result.Empty()) stored.Read(result);
  });
}

sluice_status sluice_weights_slice(const sluice_weights* weights, int64_t first, int64_t outputs,
                                   const float* bias, sluice_weights** out) {
  return Guard(__func__, [&] {
    Require("out", out) = nullptr;
    const Weights& whole = *Require("weights", weights).stored;
    sluice::CheckNotNegative("first", first, "outputs", outputs);
    if (static_cast<uint64_t>(first) + static_cast<uint64_t>(outputs) > whole.outputs) {
      Fail(SLUICE_INVALID_ARGUMENT,
           "first is %" PRId64 " and outputs is %" PRId64 ", but weights has only %zu outputs",
           first, outputs, whole.outputs);
    }
    if (whole.device != sluice::kOnCpu) {
      Fail(SLUICE_UNSUPPORTED, "weights is on %s, which has no slices; create each part on its own",
           whole.backend);
    }
    if (whole.interleaved && (first % 2 != 0 || outputs % 2 != 0)) {
      Fail(SLUICE_INVALID_ARGUMENT,
           "first is %" PRId64 " and outputs is %" PRId64
           ", but interleaved weights need both even",
           first, outputs);
    }
    const bool packed = whole.borrowed.Empty() && whole.inputs != 0;
    if (packed && first % sluice::kSliceAlignment != 0) {
      Fail(SLUICE_INVALID_ARGUMENT,
           "first is %" PRId64 ", but packed weights need a multiple of %zu", first,
           sluice::kSliceAlignment);
    }
    *out = new sluice_weights{{nullptr, sluice::cpu::SliceWeights(whole, first, outputs, bias)}};
  });
}
