// What ggml_backend_load calls. Sluice registers no device of its own: it stands in for the CPU's.

#include "integrations/ggml/attach/entry.h"

#include <array>
#include <atomic>
#include <cstring>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <string_view>

#include "backend/dtype.h"
#include "integrations/ggml/attach/stand_in.h"
#include "integrations/ggml/host/binding.h"
#include "integrations/ggml/host/cpu.h"
#include "integrations/ggml/host/graphs.h"
#include "integrations/ggml/host/scheduler.h"
#include "integrations/ggml/host/system.h"
#include "integrations/ggml/host/tensors.h"
#include "integrations/ggml/host/threads.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/messages.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/run/attention.h"

namespace sluice::ggml {
namespace {

std::atomic<void*> last_to_ask{nullptr};

bool SharesOpenMp() { return static_cast<bool>(OpenMp::OfGgml()); }

// These are for sluice-llama --check, and are no public interface.
void* FindFunction(Registry* /*registry*/, const char* name) {
  const std::string_view wanted = name;
  if (wanted == "sluice_backend") return reinterpret_cast<void*>(CpuBackend);
  if (wanted == "sluice_has_format") return reinterpret_cast<void*>(HasFormat);
  if (wanted == "sluice_has_cache") return reinterpret_cast<void*>(IsCacheDtype);
  if (wanted == "sluice_shares_openmp") return reinterpret_cast<void*>(SharesOpenMp);
  return nullptr;
}

// All but its three functions and its version is null. The version is the CPU's own, since ggml
// does not raise it when a layout changes.
Registry* OwnRegistry() {
  static std::array<void*, kMostSlots> words{};
  auto* registry = reinterpret_cast<Registry*>(words.data());
  std::memcpy(words.data(), ggml_backend_dev_backend_reg(stock_cpu.device), sizeof(int));
  slot_of.get_name.In(registry) = [](Registry*) { return kName; };
  slot_of.get_device_count.In(registry) = [](Registry*) { return size_t{0}; };
  slot_of.get_proc_address.In(registry) = FindFunction;
  return registry;
}

void WarnOfLosses(bool has_use_counts) {
  Report& report = Report::Get();
  if (const char* warning = CpuBackendWarning()) report.WarnOnce(warning);
  const std::string remedy = ", which is slower; update llama.cpp, or Sluice if that is the older";
  if (!has_use_counts) report.WarnOnce("in this ggml Sluice cannot fuse FFNs" + remedy);
  if (!scheduler_facts.graph_optimize) {
    report.WarnOnce("in this ggml Sluice cannot run Q, K and V together" + remedy);
  }
}

// Learns and checks all that the backend relies on, and only then changes anything in ggml.
Registry* Attach(void* ggml) {
  static std::mutex mutex;
  static Registry* own = nullptr;
  const std::lock_guard<std::mutex> lock(mutex);
  last_to_ask = ggml;
  Bind(ggml);
  Device* cpu = ggml_backend_dev_by_name("CPU");
  if (cpu == nullptr) throw std::runtime_error("ggml has no CPU device yet; load Sluice after it");
  // LD_PRELOAD and GGML_BACKEND_PATH may name two copies of this file.
  if (Registry* loaded = ggml_backend_reg_by_name(kName)) return loaded;
  if (own != nullptr && StandsInFor(cpu)) return own;

  CpuBackend();  // which throws if SLUICE_BACKEND is wrong
  CheckTensors();
  const bool has_use_counts = CheckGraphs();
  FindSlots();
  stock_cpu.device = cpu;
  stock_cpu.start = slot_of.init_backend.In(cpu);
  stock_cpu.supports_op = slot_of.supports_op.In(cpu);
  CheckCpuSettings();
  CheckThreadPools();
  WatchScheduler(stock_cpu.Start());
  // The CPU device will point into this library, which ggml_backend_unload must then not close.
  LibraryAt(reinterpret_cast<void*>(Attach));

  StandInForCpu();
  Report::Get().Start(CpuBackend());
  WarnOfLosses(has_use_counts);
  return own = OwnRegistry();
}

// This file has an unwinder of its own. Before GCC 13, that sets itself up only at its first throw,
// and aborts if an exception of the host's, such as ggml's bad_alloc, reaches it earlier.
void PrepareUnwinder() {
  try {
    throw std::exception();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

bool WasAskedToAttach(void* ggml) { return last_to_ask == ggml; }

#ifdef _WIN32
#define SLUICE_EXPORTED [[gnu::dllexport]]
#else
#define SLUICE_EXPORTED [[gnu::visibility("default")]]
#endif

extern "C" SLUICE_EXPORTED Registry* ggml_backend_init() {
  PrepareUnwinder();
  try {
    return Attach(FindGgml(__builtin_return_address(0)));
  } catch (const std::exception& error) {
    Say(std::string("the backend is not in use: ") + error.what());
    return nullptr;
  }
}

}  // namespace sluice::ggml
