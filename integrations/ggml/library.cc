#include "integrations/ggml/library.h"

#include <cstring>
#include <string>
#include <vector>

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
    Context context;
    if (std::strncmp(context.backend(), "cuda", 4) == 0) context = Context("cpu");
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

bool HasFormat(ggml_type type) {
  // The library may be newer than this file, so ask it: try an empty matrix of each type.
  static const std::vector<bool> has = [] {
    Context context(CpuBackend(), 1);
    std::vector<bool> answers;
    for (sluice_dtype dtype = 0; dtype < GGML_TYPE_COUNT; ++dtype) {
      const sluice_matrix empty = View(nullptr, 0, 0, 0, dtype);
      sluice_weights* weights = nullptr;
      answers.push_back(sluice_weights_create(context.get(), &empty, nullptr, &weights) ==
                        SLUICE_OK);
      sluice_weights_destroy(weights);
    }
    return answers;
  }();
  return type < GGML_TYPE_COUNT && has[type];  // the running ggml may have more
}

}  // namespace sluice::ggml
