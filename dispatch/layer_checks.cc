#include "dispatch/layer_checks.h"

#include <cinttypes>

#include "backend/buffer.h"
#include "dispatch/errors.h"

namespace sluice {
namespace {

// One of the routing's two arrays.
void CheckSlots(const char* name, const void* values, size_t slots, const Matrix& out) {
  if (values == nullptr) return;
  if (reinterpret_cast<uintptr_t>(values) % 4 != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is at %p, which is misaligned; it needs a multiple of 4",
         name, values);
  }
  if (Overlap(RowOfWords(values, slots), out))
    Fail(SLUICE_INVALID_ARGUMENT, "out overlaps %s", name);
}

}  // namespace

void CheckArrangement(const Argument& matrix, const sluice_weights_options& options) {
  if (options.transposed != 0 && !IsFloat(matrix.dtype)) {
    Fail(SLUICE_UNSUPPORTED, "%s has dtype %s, but only f32, f16 and bf16 can be transposed",
         matrix.name, DtypeName(matrix.dtype));
  }
  const size_t outputs = options.transposed != 0 ? matrix.cols : matrix.rows;
  if (options.interleaved != 0 && outputs % 2 != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu outputs, but interleaving needs an even number",
         matrix.name, outputs);
  }
}

void CheckHoldsOriginal(const char* name, const Weights& weights, const Argument& out) {
  const size_t rows = weights.transposed ? weights.inputs : weights.outputs;
  const size_t cols = weights.transposed ? weights.outputs : weights.inputs;
  if (out.rows != rows || out.cols != cols) {
    Fail(SLUICE_INVALID_ARGUMENT, "out has shape %zu x %zu, but %s has shape %zu x %zu", out.rows,
         out.cols, name, rows, cols);
  }
  if (out.dtype != weights.dtype) {
    Fail(SLUICE_INVALID_ARGUMENT, "out has dtype %s, but %s has dtype %s", DtypeName(out.dtype),
         name, DtypeName(weights.dtype));
  }
  if (out.memory != SLUICE_HOST) {
    Fail(SLUICE_UNSUPPORTED, "out is in CUDA memory; expected host memory");
  }
}

void CheckSameTokens(const Argument& x, const Argument& out) {
  if (x.rows != out.rows) {
    Fail(SLUICE_INVALID_ARGUMENT, "x has %zu rows, but out has %zu", x.rows, out.rows);
  }
  CheckSameMemory(x, out);
}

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
  CheckSameTokens(x, out);
}

void CheckShapes(const Ffn& ffn, const Argument& x, const Argument& out) {
  const Weights& up = *ffn.up;
  if ((up.interleaved || (ffn.gate != nullptr && ffn.gate->interleaved)) && ffn.gate != &up) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is interleaved, so it must be given as both gate and up",
         up.interleaved ? "up" : "gate");
  }
  if (ffn.gate == nullptr && !ffn.gating.Plain()) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "options sets limit or up_offset, which need a gate, but gate is NULL");
  }
  if (ffn.gate != nullptr && (ffn.gate->outputs != up.outputs || ffn.gate->inputs != up.inputs)) {
    Fail(SLUICE_INVALID_ARGUMENT, "gate has shape %zu x %zu, but up has shape %zu x %zu",
         ffn.gate->outputs, ffn.gate->inputs, up.outputs, up.inputs);
  }
  if (ffn.down->inputs != up.hidden()) {
    Fail(SLUICE_INVALID_ARGUMENT, "up gives %zu outputs, but down expects %zu inputs", up.hidden(),
         ffn.down->inputs);
  }
  CheckEnds(x, "up", up.inputs, "down", ffn.down->outputs, out);
}

Routing CheckRouting(const sluice_routing& given, const Matrix& out) {
  if (given.per_token < 0 || given.per_token > int64_t{kMaxExpertsPerToken}) {
    Fail(SLUICE_INVALID_ARGUMENT, "routing has per_token %" PRId64 "; expected 0 to %zu",
         given.per_token, kMaxExpertsPerToken);
  }
  const Routing routing{out.rows, static_cast<size_t>(given.per_token), given.experts,
                        given.weights};
  if (SaturatingMulAdd(routing.tokens, routing.per_token * sizeof(int32_t)) > PTRDIFF_MAX) {
    Fail(SLUICE_INVALID_ARGUMENT, "routing has %zu rows of %zu slots, whose total size overflows",
         routing.tokens, routing.per_token);
  }
  if (routing.slots() == 0) return routing;
  Require("routing's experts", routing.experts);
  CheckSlots("routing's experts", routing.experts, routing.slots(), out);
  CheckSlots("routing's weights", routing.weights, routing.slots(), out);
  return routing;
}

}  // namespace sluice
