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

void CheckSoftcap(float softcap) {
  if (!std::isfinite(softcap) || softcap < 0) {
    Fail(SLUICE_INVALID_ARGUMENT, "softcap is %g; expected a finite positive number, or 0 for none",
         softcap);
  }
}

}  // namespace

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
  return CheckStorage(Copy(options, SLUICE_SIZE_THROUGH(sluice_weights_options, precision)));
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
