// ggml's own CPU device, as it was before Sluice stood in for it.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_CPU_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_CPU_H_

#include <atomic>
#include <string_view>

#include "integrations/ggml/host/slots.h"

namespace sluice::ggml {

struct StockCpu {
  Owned<Backend> Start(const char* parameters = nullptr) const {
    return Owned<Backend>(start.load()(device, parameters));
  }

  // A function that it offers by name, or null. In a GGML_BACKEND_DL build there is no other way to
  // them.
  template <class Function>
  Function* Find(const char* name) const {
    return reinterpret_cast<Function*>(
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name));
  }

  // Calls a backend's setter, if it has that one.
  template <class... Values>
  bool Set(Backend* backend, const char* name, Values... values) const {
    const auto setter = Find<void(Backend*, Values...)>(name);
    if (setter != nullptr) setter(backend, values...);
    return setter != nullptr;
  }

  bool HasFeature(std::string_view name) const {
    const auto list = Find<const Feature*(Registry*)>("ggml_backend_get_features");
    if (list == nullptr) return false;
    const Feature* feature = list(ggml_backend_dev_backend_reg(device));
    while (feature->name != nullptr && feature->name != name) ++feature;
    return feature->name != nullptr;
  }

  // These change only if the program unloads the CPU backend, and loads it and Sluice again.
  std::atomic<Device*> device{nullptr};
  std::atomic<StartFunction> start{nullptr};
  std::atomic<SupportsFunction> supports_op{nullptr};
};
inline StockCpu stock_cpu;

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_CPU_H_
