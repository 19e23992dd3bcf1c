#include "dispatch/context.h"

#include "cpu/cpu.h"
#include "dispatch/backends.h"
#include "dispatch/errors.h"
#include "dispatch/options.h"

using sluice::Fail;
using sluice::Guard;
using sluice::Require;

sluice::Backend& sluice_context::BackendFor(const sluice::Argument& matrix) const {
  if (matrix.memory != SLUICE_HOST) {
    Fail(SLUICE_UNSUPPORTED, "%s is in CUDA memory, but backend %s reads only host memory",
         matrix.name, host->Name());
  }
  return *host;
}

void sluice_context::CheckServes(const char* name, const sluice::Weights& weights) const {
  if (!automatic && weights.backend != host->Name()) {
    Fail(
        SLUICE_INVALID_ARGUMENT,
        "%s was made for backend %s, but the context's backend is %s; use one backend, or \"auto\"",
        name, weights.backend, host->Name());
  }
}

sluice_status sluice_context_create(const sluice_context_options* options, sluice_context** out) {
  return Guard(__func__, [&] {
    Require("out", out) = nullptr;
    const sluice_context_options read = sluice::ReadOptions(options);
    const sluice::Choice choice = sluice::ChooseBackend(read.backend);
    const int32_t threads = read.threads > 0 ? read.threads : sluice::cpu::DefaultThreads();
    auto host = sluice::cpu::CreateBackend(choice.cpu_target, threads);
    *out = new sluice_context{choice.automatic, threads, std::move(host)};
  });
}

void sluice_context_destroy(sluice_context* context) { delete context; }

const char* sluice_context_backend(const sluice_context* context) {
  const char* name = nullptr;
  Guard(__func__, [&] { name = Require("context", context).host->Name(); });
  return name;
}

int32_t sluice_context_threads(const sluice_context* context) {
  int32_t threads = 0;
  Guard(__func__, [&] { threads = Require("context", context).threads; });
  return threads;
}

// The stream orders calls on CUDA memory, and a CPU backend accepts none.
sluice_status sluice_context_set_stream(sluice_context* context, void* /*stream*/) {
  return Guard(__func__, [&] { Require("context", context); });
}
