// The backend's entry point. It presents Sluice to ggml as an accelerator with one device, which
// holds and packs the weights. Beside a GPU there is no such device, only the stand-in.

#include <ggml-backend-impl.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>

#include "integrations/ggml/abi.h"
#include "integrations/ggml/accelerator.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/host_threads.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"
#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

void Describe(ggml_backend_dev_t /*device*/, ggml_backend_dev_props* properties) {
  *properties = {};
  properties->name = kName;
  properties->description = CpuBackend();
  properties->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
  properties->caps.buffer_from_host_ptr = true;
  // Only newer versions have this field.
  GetOr(false, properties->caps,
        [](auto& caps) -> decltype(+caps.mmap_support) { return caps.mmap_support = true; });
  // llama.cpp pipelines GPUs only if every accelerator has these. One that runs nothing has nothing
  // to wait for.
  properties->caps.async = properties->caps.events = HasGpu();
}

ggml_backend_dev_t GetDevice(ggml_backend_reg_t registry, size_t /*index*/) {
  static ggml_backend_device device = [&] {
    ggml_backend_device_i calls{};
    calls.get_name = [](auto /*device*/) { return kName; };
    calls.get_description = [](auto /*device*/) { return CpuBackend(); };
    calls.get_memory = [](auto /*device*/, size_t* free, size_t* total) { *free = *total = 0; };
    calls.get_type = [](auto /*device*/) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    calls.get_props = Describe;
    calls.init_backend = StartBackend;
    calls.get_buffer_type = [](ggml_backend_dev_t self) {
      LookForGpu();  // llama.cpp asks for the type as it starts to load a model
      return BufferType(ggml_backend_reg_dev_get(self->reg, 0));
    };
    calls.buffer_from_host_ptr = BufferFromHostMemory;
    calls.supports_op = SupportsOp;
    calls.supports_buft = [](auto /*device*/, auto type) {
      return ggml_backend_buft_is_host(type);
    };
    return ggml_backend_device{calls, registry, nullptr};
  }();
  return &device;
}

void* FindFunction(ggml_backend_reg_t /*registry*/, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "ggml_backend_set_n_threads") return reinterpret_cast<void*>(SetThreads);
  // These are for sluice-llama, and are no public interface.
  if (wanted == "sluice_backend") return reinterpret_cast<void*>(CpuBackend);
  if (wanted == "sluice_has_format") return reinterpret_cast<void*>(HasFormat);
  if (wanted == "sluice_shares_openmp") return reinterpret_cast<void*>(SharesOpenMp);
  if (wanted == "sluice_stand_in_for_cpu") return reinterpret_cast<void*>(StandInForCpu);
  return nullptr;
}

ggml_backend_reg_t Register() {
  static size_t device_count = 0;
  try {
    CheckAbi();
    if (const char* warning = CpuBackendWarning()) Report::Get().WarnOnce(warning);
    const char* why_no_stand_in = StandInForCpu();
    if (!IsSluiceRegistered()) device_count = HasGpu() ? 0 : 1;
    if (why_no_stand_in != nullptr && device_count == 0) {
      throw std::runtime_error(std::string("llama.cpp has a GPU, and ") + why_no_stand_in);
    }
    Report::Get().Start(CpuBackend());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: the backend is not in use: %s\n", error.what());
    return nullptr;
  }
  static ggml_backend_reg registry = [] {
    ggml_backend_reg_i calls{};
    calls.get_name = [](auto /*registry*/) { return kName; };
    calls.get_device_count = [](auto /*registry*/) { return device_count; };
    calls.get_device = GetDevice;
    calls.get_proc_address = FindFunction;
    return ggml_backend_reg{GGML_BACKEND_API_VERSION, calls, nullptr};
  }();
  return &registry;
}

}  // namespace
}  // namespace sluice::ggml

GGML_BACKEND_DL_IMPL(sluice::ggml::Register)
