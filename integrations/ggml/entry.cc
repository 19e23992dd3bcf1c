// The backend's entry point. Sluice registers no device of its own: it stands in for the CPU's.

#include <ggml-backend-impl.h>

#include <cstdio>
#include <exception>
#include <string_view>

#include "integrations/ggml/abi.h"
#include "integrations/ggml/host_threads.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"

namespace sluice::ggml {
namespace {

// These are for sluice-llama, and are no public interface.
void* FindFunction(ggml_backend_reg_t /*registry*/, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "sluice_backend") return reinterpret_cast<void*>(CpuBackend);
  if (wanted == "sluice_has_format") return reinterpret_cast<void*>(HasFormat);
  if (wanted == "sluice_shares_openmp") return reinterpret_cast<void*>(SharesOpenMp);
  return nullptr;
}

ggml_backend_reg_t Register() {
  try {
    CheckAbi();
    if (const char* warning = CpuBackendWarning()) Report::Get().WarnOnce(warning);
    StandInForCpu();
    Report::Get().Start(CpuBackend());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: the backend is not in use: %s\n", error.what());
    return nullptr;
  }
  // Fields are set by name, here and elsewhere, because ggml's versions order them differently.
  static ggml_backend_reg registry = [] {
    ggml_backend_reg_i calls{};
    calls.get_name = [](auto /*registry*/) { return kName; };
    calls.get_device_count = [](auto /*registry*/) { return size_t{0}; };
    calls.get_proc_address = FindFunction;
    return ggml_backend_reg{GGML_BACKEND_API_VERSION, calls, nullptr};
  }();
  return &registry;
}

}  // namespace
}  // namespace sluice::ggml

GGML_BACKEND_DL_IMPL(sluice::ggml::Register)
