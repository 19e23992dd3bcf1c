// The entry points of the small steps between a transformer's layers.

#include "backend/steps.h"

#include <cinttypes>
#include <cmath>
#include <initializer_list>

#include "backend/buffer.h"
#include "dispatch/checks.h"
#include "dispatch/context.h"
#include "dispatch/errors.h"
#include "dispatch/heads.h"
#include "dispatch/options.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

// One shape and memory; and `out` is either `in` or apart from it. Their dtypes may differ.
void CheckRowwise(const Argument& in, const Argument& out) {
  CheckSameShape(in, out);
  CheckSameMemory(in, out);
  if (Overlap(in, out) && !(RowsCoincide(in, out) && in.dtype == out.dtype)) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "%s partly overlaps %s; it must be exactly %s, or share no byte with it", out.name,
         in.name, in.name);
  }
}

// An array that may be null only if it is empty.
void CheckList(const char* name, const void* values, size_t count, const Heads& out) {
  if (count != 0 && values == nullptr) Fail(SLUICE_INVALID_ARGUMENT, "%s is NULL", name);
  CheckArray(name, values, count, out);
}

void RunNorm(sluice_context* context, bool centred, const sluice_norm_options* given,
             const sluice_matrix* given_x, const sluice_matrix* given_out) {
  Require("context", context);
  const sluice_norm_options options = ReadOptions(given);
  const Argument x = CheckMatrix("x", given_x), out = CheckMatrix("out", given_out);
  Norm norm{centred, options.epsilon, options.weight, options.bias, x, {}, {}, out};
  CheckRowwise(x, out);
  if (options.residual != nullptr) {
    const Argument residual = CheckMatrix("residual", options.residual);
    CheckRowwise(residual, out);
    norm.residual = residual;
    if (options.sum != nullptr) {
      const Argument sum = CheckMatrix("sum", options.sum);
      CheckRowwise(x, sum);
      CheckRowwise(residual, sum);
      if (Overlap(sum, out)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps sum");
      norm.sum = sum;
    }
  }
  for (const Matrix& written : {norm.sum, norm.out}) {
    CheckArray("weight", options.weight, x.cols, AsHeads(written));
    CheckArray("bias", options.bias, x.cols, AsHeads(written));
  }
  cpu::Cpu& cpu = context->CpuFor("norms", x);
  if (!out.Empty()) cpu.RunNorm(norm);
}

// `tokens` has a row for each entry of `rows`. It or the table is `out`.
RowList CheckTable(const Argument& tokens, const int32_t* rows, const Argument& table,
                   const Argument& out) {
  if (tokens.cols != table.cols) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s has %zu columns, but table has %zu", tokens.name, tokens.cols,
         table.cols);
  }
  CheckList("rows", rows, tokens.rows, AsHeads(out));
  return {rows, tokens.rows, table.rows};
}

Rope CheckRope(const sluice_rope_options& options, const Argument& angles, const HeadsArgument& x,
               const HeadsArgument& out) {
  if (x.heads != out.heads || x.size != out.size ||
      (options.slots == nullptr && x.tokens != out.tokens)) {
    Fail(SLUICE_INVALID_ARGUMENT, "x is %zu x %zu x %zu, but out is %zu x %zu x %zu", x.tokens,
         x.heads, x.size, out.tokens, out.heads, out.size);
  }
  if (x.size > kMaxRopeSize) {
    Fail(SLUICE_UNSUPPORTED, "x has size %zu; the limit is %zu", x.size, kMaxRopeSize);
  }
  if (angles.dtype != SLUICE_F32 || angles.rows != x.tokens || angles.cols % 2 != 0 ||
      options.first + angles.cols > x.size) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "angles is %zu x %zu in %s; expected f32, with a row for each of %zu tokens, and an even "
         "number of columns that fit in size %zu from value %d on",
         angles.rows, angles.cols, DtypeName(angles.dtype), x.tokens, x.size, options.first);
  }
  CheckSameMemory(x.First(), out.First());
  CheckSameMemory(x.First(), angles);
  CheckWritable(out);
  if (!IsWritable(out.dtype)) {
    Fail(SLUICE_UNSUPPORTED, "out has dtype %s, but RoPE writes only f32, f16, bf16, Q8_0, Q4_0",
         DtypeName(out.dtype));
  }
  const bool exactly_x = options.slots == nullptr && out.data == x.data && out.dtype == x.dtype &&
                         out.token_bytes == x.token_bytes && out.head_bytes == x.head_bytes;
  if (!exactly_x && Overlap(out, x)) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "out overlaps x; it must share no byte with it, or without slots be exactly x");
  }
  if (Overlap(out, angles)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps angles");
  CheckArray("slots", options.slots, x.tokens, out);
  const RowList slots{options.slots, options.slots != nullptr ? x.tokens : 0, out.tokens};
  return {options.neox != 0, static_cast<size_t>(options.first), angles, x, out, slots};
}

void CheckRouter(const TopK& router, int64_t per_token) {
  const sluice_route_options& options = router.options;
  const size_t experts = router.logits.cols;
  if (experts > INT32_MAX || experts % options.groups != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "logits has %zu columns, which do not make %d equal groups",
         experts, options.groups);
  }
  const size_t candidates = experts / options.groups * options.kept_groups;
  if (per_token < 0 || router.per_token > candidates) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "per_token is %" PRId64 ", but there are %zu experts to choose from", per_token,
         candidates);
  }
  const size_t slots = router.logits.rows * router.per_token;
  CheckList("experts", router.experts, slots, {});
  CheckList("weights", router.weights, slots, {});
  CheckArray("bias", options.bias, experts, {});
  const Matrix chosen = RowOfWords(router.experts, slots),
               weights = RowOfWords(router.weights, slots);
  const Matrix bias = RowOfWords(options.bias, options.bias != nullptr ? experts : 0);
  if (Overlap(chosen, weights) || Overlap(chosen, router.logits) || Overlap(chosen, bias) ||
      Overlap(weights, router.logits) || Overlap(weights, bias)) {
    Fail(SLUICE_INVALID_ARGUMENT, "experts or weights overlaps another argument");
  }
}

}  // namespace
}  // namespace sluice

using sluice::Argument;
using sluice::CheckMatrix;
using sluice::Fail;
using sluice::Guard;
using sluice::Require;
using sluice::Role;
using sluice::cpu::Cpu;

sluice_status sluice_gather(sluice_context* context, const sluice_matrix* table,
                            const int32_t* rows, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Argument from = CheckMatrix("table", table, Role::kWeights);
    const Argument to = CheckMatrix("out", out, Role::kWeights);
    sluice::CheckConversion(from, to);
    const sluice::RowList list = sluice::CheckTable(to, rows, from, to);
    Cpu& cpu = context->CpuFor("gathering", from);
    if (!to.Empty()) cpu.ConvertRows(from, list, to, {});
  });
}

sluice_status sluice_scatter(sluice_context* context, const sluice_matrix* x, const int32_t* rows,
                             const sluice_matrix* table) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Argument from = CheckMatrix("x", x, Role::kWeights);
    const Argument to = CheckMatrix("table", table, Role::kWeights);
    sluice::CheckConversion(from, to);
    const sluice::RowList list = sluice::CheckTable(from, rows, to, to);
    Cpu& cpu = context->CpuFor("scattering", from);
    if (!from.Empty()) cpu.ConvertRows(from, {}, to, list);
  });
}

sluice_status sluice_rms_norm(sluice_context* context, const sluice_norm_options* options,
                              const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] { sluice::RunNorm(context, /*centred=*/false, options, x, out); });
}

sluice_status sluice_layer_norm(sluice_context* context, const sluice_norm_options* options,
                                const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] { sluice::RunNorm(context, /*centred=*/true, options, x, out); });
}

sluice_status sluice_add(sluice_context* context, const sluice_matrix* x, const sluice_matrix* y,
                         const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Argument a = CheckMatrix("x", x), b = CheckMatrix("y", y);
    const Argument sum = CheckMatrix("out", out);
    sluice::CheckRowwise(a, sum);
    if (b.rows == 1 && sum.rows != 1 && b.cols == sum.cols) {
      sluice::CheckSameMemory(b, sum);
      if (Overlap(b, sum)) Fail(SLUICE_INVALID_ARGUMENT, "out overlaps y, which every row reads");
    } else {
      sluice::CheckRowwise(b, sum);
    }
    Cpu& cpu = context->CpuFor("adding", a);
    if (!sum.Empty()) cpu.RunAdd(a, b, sum);
  });
}

sluice_status sluice_scale(sluice_context* context, float factor, float softcap,
                           const sluice_matrix* x, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    if (!std::isfinite(factor)) {
      Fail(SLUICE_INVALID_ARGUMENT, "factor is %g; expected a finite number", factor);
    }
    sluice::CheckSoftcap(softcap);
    const Argument in = CheckMatrix("x", x), result = CheckMatrix("out", out);
    sluice::CheckRowwise(in, result);
    Cpu& cpu = context->CpuFor("scaling", in);
    if (!result.Empty()) cpu.RunScale(factor, softcap, in, result);
  });
}

sluice_status sluice_rope_angles(sluice_context* context, const sluice_angle_options* options,
                                 const int32_t* positions, const sluice_matrix* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice_angle_options read = sluice::ReadOptions(options);
    const Argument result = CheckMatrix("out", out);
    if (result.dtype != SLUICE_F32 || result.cols % 2 != 0 || result.cols > sluice::kMaxRopeSize) {
      Fail(SLUICE_INVALID_ARGUMENT,
           "out has %zu columns in %s; expected an even number up to %zu, in f32", result.cols,
           sluice::DtypeName(result.dtype), sluice::kMaxRopeSize);
    }
    const bool has_sections =
        (read.sections[0] | read.sections[1] | read.sections[2] | read.sections[3]) != 0;
    const size_t count = sluice::SaturatingMulAdd(result.rows, has_sections ? 4 : 1);
    sluice::CheckList("positions", positions, count, AsHeads(result));
    sluice::CheckArray("frequency_factors", read.frequency_factors, result.cols / 2,
                       AsHeads(result));
    Cpu& cpu = context->CpuFor("RoPE", result);
    if (!result.Empty()) cpu.RunAngles(read, positions, result);
  });
}

sluice_status sluice_rope(sluice_context* context, const sluice_rope_options* options,
                          const sluice_matrix* angles, const sluice_heads* x,
                          const sluice_heads* out) {
  return Guard(__func__, [&] {
    Require("context", context);
    const sluice_rope_options read = sluice::ReadOptions(options);
    const Argument table = CheckMatrix("angles", angles);
    const sluice::HeadsArgument in = sluice::CheckHeads("x", x, Role::kValues);
    const sluice::Rope rope =
        sluice::CheckRope(read, table, in, sluice::CheckHeads("out", out, Role::kCache));
    Cpu& cpu = context->CpuFor("RoPE", in.First());
    if (!in.Empty()) cpu.RunRope(rope);
  });
}

sluice_status sluice_route(sluice_context* context, const sluice_route_options* options,
                           const sluice_matrix* logits, int64_t per_token, int32_t* experts,
                           float* weights) {
  return Guard(__func__, [&] {
    Require("context", context);
    const Argument in = CheckMatrix("logits", logits);
    const sluice::TopK router{sluice::ReadOptions(options), in, static_cast<size_t>(per_token),
                              experts, weights};
    sluice::CheckRouter(router, per_token);
    Cpu& cpu = context->CpuFor("routers", in);
    if (!in.Empty() && per_token != 0) cpu.RunRouter(router);
  });
}
