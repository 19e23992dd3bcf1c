// The entry points that make and use stacks.

#include <cinttypes>

#include "backend/buffer.h"
#include "backend/layers.h"
#include "cpu/cpu.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/heads.h"
#include "dispatch/layer_checks.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

// sluice_stack is never defined: a handle is the address of a Stack.
const Stack& StackOf(const char* name, const sluice_stack* handle) {
  return Require(name, reinterpret_cast<const Stack*>(handle));
}

size_t Extent(const Matrix& m) { return (m.rows - 1) * m.stride + m.RowBytes(); }

// They may overlap one another, or interleave, as the heads of one projection do.
Matrices CheckMatrices(const Argument& first, int32_t count, int64_t matrix_bytes) {
  CheckNotNegative("count", count, "matrix_bytes", matrix_bytes);
  if (matrix_bytes % AlignmentOf(first.dtype) != 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "matrix_bytes is %" PRId64 ", which is misaligned; %s needs a multiple of %zu",
         matrix_bytes, DtypeName(first.dtype), AlignmentOf(first.dtype));
  }
  Matrices matrices{first, static_cast<size_t>(count)};
  if (first.Empty() || count <= 1) return matrices;
  matrices.stride = matrix_bytes != 0 ? matrix_bytes : SaturatingMulAdd(first.rows, first.stride);
  const size_t bytes = SaturatingMulAdd(count - 1, matrices.stride, Extent(first));
  if (bytes > PTRDIFF_MAX || bytes > UINTPTR_MAX - reinterpret_cast<uintptr_t>(first.data)) {
    Fail(SLUICE_INVALID_ARGUMENT, "there are %d matrices %zu bytes apart, whose size overflows",
         count, matrices.stride);
  }
  return matrices;
}

Matrix CheckBiases(const sluice_matrix* given, const Argument& first, size_t count,
                   size_t outputs) {
  if (given == nullptr) return {};
  const Argument biases = CheckMatrix("biases", given);
  CheckSameMemory(first, biases);
  if (biases.dtype != SLUICE_F32 || biases.rows != count || biases.cols != outputs) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "biases is %zu x %zu in %s, but %zu matrices of %zu outputs need that shape in f32",
         biases.rows, biases.cols, DtypeName(biases.dtype), count, outputs);
  }
  return biases;
}

// Borrowed memory must stay unchanged. `out` is a Matrix or Heads.
template <class Out>
void CheckKeepsStack(const char* name, const Stack& stack, const Out& out) {
  const Matrices& all = stack.borrowed;
  bool overlaps = Overlap(out, stack.borrowed_biases);
  if (!all.first.Empty() && all.count != 0) {
    // As a row of 17-byte blocks may have an odd length, this can be one byte too long.
    const size_t bytes = (all.count - 1) * all.stride + Extent(all.first);
    const bool near =
        Overlap(out, Matrix{all.first.data, 1, DivCeil(bytes, 2), bytes + 1, SLUICE_F16});
    for (size_t i = 0; near && !overlaps && i < all.count; ++i) overlaps = Overlap(out, all[i]);
  }
  if (overlaps) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps the memory that %s borrows", name);
}

template <class Out>
const Stack& CheckStack(sluice_context& context, const char* name, const sluice_stack* handle,
                        const Out& out) {
  const Stack& stack = StackOf(name, handle);
  context.CheckServes(name, *stack.weights);
  CheckKeepsStack(name, stack, out);
  context.KeepAlive(stack);
  return stack;
}

void CheckHeadsFit(const Stack& stack, const HeadsArgument& x, const HeadsArgument& out) {
  if (x.tokens != out.tokens || x.heads != out.heads) {
    Fail(SLUICE_INVALID_ARGUMENT, "x has %zu tokens and %zu heads, but out has %zu and %zu",
         x.tokens, x.heads, out.tokens, out.heads);
  }
  if (x.size != stack.weights->inputs || out.size != stack.weights->outputs) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "x has size %zu and out has size %zu, but stack has %zu inputs and %zu outputs", x.size,
         out.size, stack.weights->inputs, stack.weights->outputs);
  }
  if (x.heads != 0 && (stack.count == 0 || x.heads % stack.count != 0)) {
    Fail(SLUICE_INVALID_ARGUMENT, "x has %zu heads; expected a multiple of stack's %zu matrices",
         x.heads, stack.count);
  }
  CheckWritable(out);
  if (Overlap(x, out)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps x");
}

}  // namespace
}  // namespace sluice

using sluice::Argument;
using sluice::CheckMatrix;
using sluice::Fail;
using sluice::Guard;
using sluice::Require;
using sluice::Role;
using sluice::Stack;

sluice_status sluice_stack_create(sluice_context* context, const sluice_matrix* first,
                                  int32_t count, int64_t matrix_bytes,
                                  const sluice_stack_options* options, sluice_stack** out) {
  return Guard(__func__, [&] {
    Require("out", out) = nullptr;
    Require("context", context);
    const Argument matrix = CheckMatrix("first", first, Role::kWeights);
    const sluice::Matrices matrices = sluice::CheckMatrices(matrix, count, matrix_bytes);
    const sluice_stack_options read = sluice::ReadOptions(options);
    const sluice_weights_options each{sizeof(each),   nullptr,         read.storage,
                                      read.precision, read.transposed, read.interleaved,
                                      nullptr};
    sluice::CheckArrangement(matrix, each);
    const sluice::Matrix biases = sluice::CheckBiases(
        read.biases, matrix, matrices.count, read.transposed != 0 ? matrix.cols : matrix.rows);
    *out = reinterpret_cast<sluice_stack*>(
        context->CpuFor("stacks", matrix).CreateStack(matrices, biases, each));
  });
}

void sluice_stack_destroy(sluice_stack* stack) {
  if (stack != nullptr) sluice::cpu::ReleaseStack(reinterpret_cast<Stack*>(stack));
}

sluice_status sluice_stack_read(const sluice_stack* stack, int32_t index,
                                const sluice_matrix* out) {
  return Guard(__func__, [&] {
    const Stack& stored = sluice::StackOf("stack", stack);
    if (index < 0 || static_cast<size_t>(index) >= stored.count) {
      Fail(SLUICE_INVALID_ARGUMENT, "index is %d, but stack has %zu matrices", index, stored.count);
    }
    const Argument result = CheckMatrix("out", out, Role::kWeights);
    sluice::CheckHoldsOriginal("stack", *stored.weights, result);
    sluice::CheckKeepsStack("stack", stored, result);
    if (!result.Empty()) sluice::cpu::ReadStack(stored, index, result);
  });
}

sluice_status sluice_stack_linear(sluice_context* context, const sluice_stack* stack,
                                  const sluice_heads* x, const sluice_heads* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice::HeadsArgument in = sluice::CheckHeads("x", x, Role::kValues);
    const sluice::HeadsArgument result = sluice::CheckHeads("out", out, Role::kValues);
    sluice::CheckSameMemory(in.First(), result.First());
    sluice::cpu::Cpu& cpu = context->CpuFor("stacks", in.First());
    const Stack& stored = sluice::CheckStack(*context, "stack", stack, result);
    sluice::CheckHeadsFit(stored, in, result);
    if (!result.Empty()) cpu.RunHeads(stored, in, result);
  });
}

sluice_status sluice_stack_experts(sluice_context* context, sluice_activation f,
                                   const sluice_gate_options* options, const sluice_stack* gate,
                                   const sluice_stack* up, const sluice_stack* down,
                                   const sluice_routing* routing, const sluice_matrix* x,
                                   const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckActivation(f);
    const sluice::Gating gating = sluice::ReadOptions(options);
    const Argument in = CheckMatrix("x", x);
    const Argument result = CheckMatrix("out", out);
    sluice::cpu::Cpu& cpu = context->CpuFor("stacks", in);
    const bool linear = gate == nullptr && up == nullptr;
    const size_t count = (linear ? sluice::StackOf("down", down) : sluice::StackOf("up", up)).count;
    const auto layers = [&](const char* name, const sluice_stack* handle) {
      const Stack& stack = sluice::CheckStack(*context, name, handle, result);
      if (stack.count != count) {
        Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu matrices, but up has %zu", name, stack.count,
             count);
      }
      return stack.weights;
    };
    const sluice::Ffn ffn{f, gating, gate != nullptr ? layers("gate", gate) : nullptr,
                          linear ? nullptr : layers("up", up), layers("down", down)};
    if (linear) {
      sluice::CheckEnds(in, "down", ffn.down->inputs, "down", ffn.down->outputs, result);
    } else {
      sluice::CheckShapes(ffn, in, result);
    }
    const sluice::Routing slots = sluice::CheckRouting(Require("routing", routing), result);
    if (result.Empty()) return context->IsRecording() ? void() : slots.Check(count);
    const auto expert = [ffn](size_t i) {
      return sluice::ExpertLayers{ffn.gate, ffn.up, ffn.down, i};
    };
    cpu.RunExperts({f,
                    gating,
                    {count, context->Keep(expert)},
                    sluice::Mixture::Known::kAllAlike,
                    linear,
                    slots},
                   in, result);
  });
}
