#include "integrations/ggml/library.h"

#include <strings.h>

#include <bitset>
#include <cstdlib>
#include <string>

#include "sluice/sluice.hpp"

namespace sluice::ggml {
namespace {

struct Choice {
  const char* name;
  std::string warning;
};

// The library makes the choice, and only that context has the warning: every later one asks for
// the backend by name, which the library takes as deliberate.
const Choice& GetChoice() {
  static const Choice choice = [] {
    // This file has no CUDA, which $SLUICE_BACKEND may name for the process's other uses of Sluice.
    const char* named = std::getenv("SLUICE_BACKEND");
    const Context context(named != nullptr && strncasecmp(named, "cuda", 4) == 0 ? "cpu" : "");
    const char* warning = context.warning();
    return Choice{context.backend(), warning != nullptr ? warning : ""};
  }();
  return choice;
}

}  // namespace

const char* CpuBackend() { return GetChoice().name; }

const char* CpuBackendWarning() {
  const std::string& warning = GetChoice().warning;
  return warning.empty() ? nullptr : warning.c_str();
}

bool HasFormat(sluice_dtype type) {
  // Asks the library, with an empty matrix of each type.
  static const std::bitset<kTypes> has = [] {
    Context context(CpuBackend(), 1);
    std::bitset<kTypes> answers;
    for (sluice_dtype dtype = 0; dtype < kTypes; ++dtype) {
      const sluice_matrix empty = View(nullptr, 0, 0, 0, dtype);
      sluice_weights* weights = nullptr;
      answers[dtype] = sluice_weights_create(context.get(), &empty, nullptr, &weights) == SLUICE_OK;
      sluice_weights_destroy(weights);
    }
    return answers;
  }();
  return type < kTypes && has[type];  // the running ggml may have more
}

}  // namespace sluice::ggml
