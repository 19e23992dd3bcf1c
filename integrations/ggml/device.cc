// Presents Sluice to ggml as an accelerator with one device, which takes the products.
// stand_in.h says how attention reaches Sluice.

#include <ggml-backend-impl.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "integrations/ggml/buffers.h"
#include "integrations/ggml/claims.h"
#include "integrations/ggml/compute.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/registry.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/stand_in.h"

namespace sluice::ggml {
namespace {

Runner& RunnerOf(ggml_backend_t backend) { return *static_cast<Runner*>(backend->context); }

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  return ReportingErrors([&] {
    RunnerOf(backend).Run(*graph);
    return GGML_STATUS_SUCCESS;
  });
}

ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {0x53, 0x6C, 0x75, 0x69, 0x63, 0x65, 0x9B, 0x1E,
                           0x4F, 0xD2, 0x87, 0x30, 0xAC, 0x55, 0xE9, 0x01};
  // The CPU device may have been loaded after Sluice. llama.cpp starts its accelerators first.
  StandInForCpu();
  ggml_backend_i calls{};
  calls.get_name = [](auto /*backend*/) { return kName; };
  calls.free = [](ggml_backend_t backend) {
    delete &RunnerOf(backend);
    delete backend;
  };
  calls.graph_compute = Compute;
  return new ggml_backend{&guid, calls, device, new Runner};
}

void Describe(ggml_backend_dev_t /*device*/, ggml_backend_dev_props* properties) {
  *properties = {};
  properties->name = kName;
  properties->description = CpuBackend();
  properties->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
  properties->caps.buffer_from_host_ptr = true;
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
    calls.get_buffer_type = BufferType;
    calls.buffer_from_host_ptr = BufferFromHostMemory;
    calls.supports_op = [](auto /*device*/, const ggml_tensor* op) { return Claims(*op); };
    calls.supports_buft = [](auto /*device*/, auto type) {
      return ggml_backend_buft_is_host(type);
    };
    return ggml_backend_device{calls, registry, nullptr};
  }();
  return &device;
}

void* FindFunction(ggml_backend_reg_t /*registry*/, const char* name) {
  const ggml_backend_set_n_threads_t set_threads = [](ggml_backend_t backend, int threads) {
    RunnerOf(backend).SetThreads(threads);
  };
  const bool wanted = std::strcmp(name, "ggml_backend_set_n_threads") == 0;
  return wanted ? reinterpret_cast<void*>(set_threads) : nullptr;
}

// Throws unless this is the ggml that the backend was built for. ggml has no stable ABI: its
// structs and enumerators change from one commit to the next.
void CheckGgmlVersion() {
  constexpr size_t kCommitDigits = 7;
  const bool commits_known =
      *SLUICE_GGML_COMMIT != '\0' && std::strcmp(ggml_commit(), "unknown") != 0;
  bool same =
      std::strcmp(ggml_version(), SLUICE_GGML_VERSION) == 0 &&
      (!commits_known || std::strncmp(ggml_commit(), SLUICE_GGML_COMMIT, kCommitDigits) == 0);
  for (const auto& [op, name] : {std::pair{GGML_OP_MUL_MAT, "MUL_MAT"},
                                 {GGML_OP_VIEW, "VIEW"},
                                 {GGML_OP_GLU, "GLU"},
                                 {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"}}) {
    same = same && std::strcmp(ggml_op_name(op), name) == 0;
  }
  if (same) return;
  throw std::runtime_error(std::string("it was built for ggml " SLUICE_GGML_VERSION
                                       " " SLUICE_GGML_COMMIT ", but this is ") +
                           ggml_version() + " " + ggml_commit() +
                           "; build it again with this llama.cpp as SLUICE_LLAMA_SOURCE");
}

// llama.cpp offloads a prompt to a GPU only from its own CPU backend, and pipelines GPUs only if no
// other backend is present. So beside a GPU, Sluice would cost more than it gains.
void CheckNoGpu() {
  if (FindDevice(GGML_BACKEND_DEVICE_TYPE_GPU) || FindDevice(GGML_BACKEND_DEVICE_TYPE_IGPU)) {
    throw std::runtime_error("llama.cpp has a GPU, which Sluice would slow down");
  }
}

ggml_backend_reg_t Register() {
  try {
    CheckGgmlVersion();
    CheckNoGpu();
    Report::Get().backend = CpuBackend();
    if (const char* warning = CpuBackendWarning()) Report::Get().WarnOnce(warning);
    StandInForCpu();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: the backend is not in use: %s\n", error.what());
    return nullptr;
  }
  static ggml_backend_reg registry = [] {
    ggml_backend_reg_i calls{};
    calls.get_name = [](auto /*registry*/) { return kName; };
    calls.get_device_count = [](auto /*registry*/) { return size_t{1}; };
    calls.get_device = GetDevice;
    calls.get_proc_address = FindFunction;
    return ggml_backend_reg{GGML_BACKEND_API_VERSION, calls, nullptr};
  }();
  return &registry;
}

}  // namespace
}  // namespace sluice::ggml

GGML_BACKEND_DL_IMPL(sluice::ggml::Register)
