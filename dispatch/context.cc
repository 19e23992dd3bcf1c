// The entry points that make, describe and prepare a context.

#include "dispatch/context.h"

#include <cstdint>

#include "dispatch/checks.h"
#include "dispatch/errors.h"
#include "dispatch/options.h"

using sluice::Guard;
using sluice::Require;

sluice_status sluice_context_create(const sluice_context_options* options, sluice_context** out) {
  return Guard(__func__, [&] {
    Require("out", out) = nullptr;
    *out = new sluice_context(sluice::ReadOptions(options));
  });
}

void sluice_context_destroy(sluice_context* context) { delete context; }

const char* sluice_context_backend(const sluice_context* context) {
  const char* name = nullptr;
  Guard(__func__, [&] { name = Require("context", context).HostBackend().Name(); });
  return name;
}

int32_t sluice_context_threads(const sluice_context* context) {
  int32_t threads = 0;
  Guard(__func__, [&] { threads = Require("context", context).Threads(); });
  return threads;
}

const char* sluice_context_warning(const sluice_context* context) {
  const char* warning = nullptr;
  Guard(__func__, [&] { warning = Require("context", context).Warning(); });
  return warning;
}

sluice_status sluice_context_set_stream(sluice_context* context, void* stream) {
  return Guard(__func__, [&] { Require("context", context).SetStream(stream); });
}

sluice_status sluice_context_release_stream(sluice_context* context) {
  return Guard(__func__, [&] { Require("context", context).ReleaseStream(); });
}

sluice_status sluice_context_reserve(sluice_context* context, int64_t rows, int64_t cols) {
  return Guard(__func__, [&] {
    Require("context", context);
    sluice::CheckNotNegative("rows", rows, "cols", cols);
    context->HostBackend().Reserve(rows, cols);
  });
}
