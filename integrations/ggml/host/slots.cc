#include "integrations/ggml/host/slots.h"

#include <algorithm>
#include <array>
#include <utility>

#include "integrations/ggml/host/binding.h"

namespace sluice::ggml {
namespace {

using Words = std::array<void* (*)(), kMostSlots>;

size_t calls, last_called;

// Null serves as any result that ggml may expect.
template <size_t kIndex>
void* Record() {
  ++calls;
  last_called = kIndex;
  return nullptr;
}

template <size_t... kIndex>
Words Decoy(std::index_sequence<kIndex...> /*indices*/) {
  return {Record<kIndex>...};
}

// The slot through which `function` passes a call on.
template <class Struct, class Value, class Result, class... Arguments>
void Find(Slot<Struct, Value>& slot, const char* name, Result (*function)(Struct*, Arguments...)) {
  Words decoy = Decoy(std::make_index_sequence<kMostSlots>());
  calls = 0;
  function(reinterpret_cast<Struct*>(decoy.data()), Arguments{}...);
  Require(calls == 1, std::string("way of calling ") + name);
  slot.index = last_called;
}

void FindDeviceOfBackend() {
  Words decoy = Decoy(std::make_index_sequence<kMostSlots>());
  const auto word = reinterpret_cast<Words::value_type>(
      ggml_backend_get_device(reinterpret_cast<Backend*>(decoy.data())));
  slot_of.device.index = std::find(decoy.begin(), decoy.end(), word) - decoy.begin();
  Require(slot_of.device.index < kMostSlots, "layout of a backend");
}

}  // namespace

void FindSlots() {
#define SLUICE_FIND(slot, function) Find(slot_of.slot, #slot, function)
  SLUICE_FIND(get_name, ggml_backend_reg_name);
  SLUICE_FIND(get_device_count, ggml_backend_reg_dev_count);
  SLUICE_FIND(get_proc_address, ggml_backend_reg_get_proc_address);
  SLUICE_FIND(init_backend, ggml_backend_dev_init);
  SLUICE_FIND(supports_op, ggml_backend_dev_supports_op);
  SLUICE_FIND(free, ggml_backend_free);
  SLUICE_FIND(synchronize, ggml_backend_synchronize);
  SLUICE_FIND(graph_plan_create, ggml_backend_graph_plan_create);
  SLUICE_FIND(graph_plan_free, ggml_backend_graph_plan_free);
  SLUICE_FIND(graph_compute, ggml_backend_graph_compute_async);
#undef SLUICE_FIND
  FindDeviceOfBackend();
}

}  // namespace sluice::ggml
