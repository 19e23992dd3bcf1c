#include "dispatch/options.h"

#include <algorithm>
#include <cfloat>
#include <cinttypes>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "backend/failure.h"
#include "cpu/cpu.h"

// The size of `Options` when `field` was its last.
#define SLUICE_SIZE_THROUGH(Options, field) (offsetof(Options, field) + sizeof(Options::field))

namespace sluice {
namespace {

// No release will have larger options. Beyond this, `size` was never set, and reading on may fault.
constexpr size_t kMaxOptionsSize = 4096;

template <class Options>
Options Copy(const Options* given, size_t first_release_size) {
  Options options{};
  if (given == nullptr) return options;
  const size_t size = given->size;
  if (size < first_release_size || size > kMaxOptionsSize ||
      (size < sizeof(Options) && size % alignof(Options) != 0)) {
    Fail(SLUICE_INVALID_ARGUMENT, "options->size is %zu; set it to the struct's sizeof, %zu", size,
         sizeof(Options));
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t i = sizeof(Options); i < size; ++i) {
    if (bytes[i] != 0) {
      Fail(SLUICE_UNSUPPORTED, "options has a field at byte %zu that Sluice %s does not know", i,
           sluice_version());
    }
  }
  std::memcpy(&options, given, std::min(size, sizeof(Options)));
  return options;
}

void CheckPrecision(sluice_precision precision) {
  if (precision != SLUICE_PRECISION_FULL && precision != SLUICE_PRECISION_FAST) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "precision is %d; expected SLUICE_PRECISION_FULL or SLUICE_PRECISION_FAST", precision);
  }
}

void CheckFlag(const char* name, int32_t value) {
  if (value != 0 && value != 1) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is %d; expected 0 or 1", name, value);
  }
}

// The fields that the options of weights and of stacks share.
template <class Options>
Options CheckStorage(const Options& read) {
  if (read.storage != SLUICE_PACK && read.storage != SLUICE_BORROW) {
    Fail(SLUICE_INVALID_ARGUMENT, "storage is %d; expected SLUICE_PACK or SLUICE_BORROW",
         read.storage);
  }
  CheckPrecision(read.precision);
  CheckFlag("transposed", read.transposed);
  CheckFlag("interleaved", read.interleaved);
  return read;
}

// `value`, which is finite and positive, or `absent` in place of 0.
float PositiveOr(const char* name, float value, float absent) {
  if (!std::isfinite(value) || value < 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is %g; expected a finite positive number, or 0 for %g", name,
         value, absent);
  }
  return value != 0 ? value : absent;
}

void CheckWithin(const char* name, int32_t value, int32_t least, int32_t most) {
  if (value < least || value > most) {
    Fail(SLUICE_INVALID_ARGUMENT, "%s is %d; expected %d to %d", name, value, least, most);
  }
}

}  // namespace

void CheckSoftcap(float softcap) {
  if (!std::isfinite(softcap) || softcap < 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "softcap is %g; expected a finite positive number, or 0 for none",
         softcap);
  }
}

sluice_context_options ReadOptions(const sluice_context_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_context_options, pool));
  if (read.threads < 0 || read.threads > cpu::kMaxThreads) {
    Fail(SLUICE_INVALID_ARGUMENT, "threads is %d; expected 1 to %d, or 0 for the default",
         read.threads, cpu::kMaxThreads);
  }
  if (read.pool != nullptr && read.parallel_for == nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "pool is set, but parallel_for is NULL");
  }
  if (read.offload_mib < -1) {
    Fail(SLUICE_INVALID_ARGUMENT, "offload_mib is %d; expected 0 or more, or -1 for all",
         read.offload_mib);
  }
  return read;
}

sluice_weights_options ReadOptions(const sluice_weights_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_weights_options, precision));
  if (read.bias != nullptr && read.borrowed_bias != nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "options has both bias and borrowed_bias; expected one at most");
  }
  if (reinterpret_cast<uintptr_t>(read.borrowed_bias) % alignof(float) != 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "borrowed_bias is misaligned for a float");
  }
  return CheckStorage(read);
}

sluice_stack_options ReadOptions(const sluice_stack_options* options) {
  return CheckStorage(Copy(options, SLUICE_SIZE_THROUGH(sluice_stack_options, interleaved)));
}

sluice_attention_options ReadOptions(const sluice_attention_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_attention_options, key_count));
  if (!std::isfinite(read.scale)) {
    Fail(SLUICE_INVALID_ARGUMENT, "scale is %g; expected a finite number, or 0 for 1 / sqrt(size)",
         read.scale);
  }
  CheckSoftcap(read.softcap);
  CheckFlag("causal", read.causal);
  CheckPrecision(read.precision);
  if (read.key_count < 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "key_count is %" PRId64 "; it may not be negative",
         read.key_count);
  }
  if (read.key_count > 0 && read.keys == nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "key_count is %" PRId64 ", but keys is NULL", read.key_count);
  }
  return read;
}

sluice_norm_options ReadOptions(const sluice_norm_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_norm_options, epsilon));
  if (!std::isfinite(read.epsilon) || read.epsilon < 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "epsilon is %g; expected a finite number that is not negative",
         read.epsilon);
  }
  if (read.sum != nullptr && read.residual == nullptr) {
    Fail(SLUICE_INVALID_ARGUMENT, "sum is set, but residual is NULL");
  }
  return read;
}

sluice_rope_options ReadOptions(const sluice_rope_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_rope_options, first));
  CheckFlag("neox", read.neox);
  CheckWithin("first", read.first, 0, kMaxRopeSize);
  return read;
}

sluice_delta_options ReadOptions(const sluice_delta_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_delta_options, tiled));
  if (!std::isfinite(read.scale) || !std::isfinite(read.epsilon) || read.epsilon < 0) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "scale is %g and epsilon is %g; expected finite numbers, and epsilon at least 0",
         read.scale, read.epsilon);
  }
  CheckFlag("normalise", read.normalise);
  CheckFlag("tiled", read.tiled);
  return read;
}

sluice_scan_options ReadOptions(const sluice_scan_options* options) {
  return Copy(options, SLUICE_SIZE_THROUGH(sluice_scan_options, skip));
}

sluice_conv_options ReadOptions(const sluice_conv_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_conv_options, silu));
  CheckFlag("silu", static_cast<int32_t>(std::clamp<int64_t>(read.silu, INT32_MIN, INT32_MAX)));
  return read;
}

sluice_angle_options ReadOptions(const sluice_angle_options* options) {
  auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_angle_options, chained));
  read.base = PositiveOr("base", read.base, 10000);
  read.position_scale = PositiveOr("position_scale", read.position_scale, 1);
  read.magnitude = PositiveOr("magnitude", read.magnitude, 1);
  read.yarn = PositiveOr("yarn", read.yarn, 0);
  read.beta_fast = PositiveOr("beta_fast", read.beta_fast, 32);
  read.beta_slow = PositiveOr("beta_slow", read.beta_slow, 1);
  if (read.yarn != 0 && (read.yarn_context <= 0 || read.base <= 1)) {
    Fail(SLUICE_INVALID_ARGUMENT,
         "yarn_context is %d and base is %g, but yarn needs a positive context and a base over 1",
         read.yarn_context, read.base);
  }
  CheckFlag("yarn_unrounded", read.yarn_unrounded);
  for (const int32_t pairs : read.sections) CheckWithin("a section", pairs, 0, kMaxRopeSize);
  CheckWithin("section_order", read.section_order, 0, SLUICE_SECTIONS_RESTARTING);
  CheckFlag("chained", read.chained);
  return read;
}

sluice_route_options ReadOptions(const sluice_route_options* options) {
  auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_route_options, scale));
  CheckWithin("scoring", read.scoring, 0, SLUICE_SCORE_SIGMOID);
  CheckWithin("groups", read.groups, 0, INT32_MAX);
  read.groups = std::max(read.groups, 1);
  if (read.groups == 1 && read.kept_groups == 0) read.kept_groups = 1;
  CheckWithin("kept_groups", read.kept_groups, 1, read.groups);
  CheckWithin("group_terms", read.group_terms, 0, INT32_MAX);
  if (read.group_terms == 0) read.group_terms = 2;
  CheckFlag("renormalise", read.renormalise);
  read.scale = PositiveOr("scale", read.scale, 1);
  return read;
}

Gating ReadOptions(const sluice_gate_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_gate_options, up_offset));
  if (std::isnan(read.limit)) {
    Fail(SLUICE_INVALID_ARGUMENT, "limit is NaN; expected a positive number, or 0 for none");
  }
  if (!std::isfinite(read.up_offset)) {
    Fail(SLUICE_INVALID_ARGUMENT, "up_offset is %g; expected a finite number", read.up_offset);
  }
  Gating gating;
  if (read.limit > 0) gating.limit = read.limit;
  if (read.up_offset != 0) gating.up_offset = read.up_offset;
  return gating;
}

Softmax ReadOptions(const sluice_softmax_options* options) {
  const auto read = Copy(options, SLUICE_SIZE_THROUGH(sluice_softmax_options, end));
  if (!std::isfinite(read.scale) || read.scale < 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "scale is %g; expected a finite positive number, or 0 for 1",
         read.scale);
  }
  CheckSoftcap(read.softcap);
  const float scale = read.scale == 0 ? 1 : read.scale;
  if (read.softcap == 0) return {{scale, 0, 0}, read.begin, read.end};
  // Under the smallest normal cap, every logit is as good as 0 already.
  return {{read.softcap, scale, 1 / std::max(read.softcap, FLT_MIN)}, read.begin, read.end};
}

}  // namespace sluice
