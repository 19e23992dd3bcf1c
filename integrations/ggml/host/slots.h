// Where ggml's registries, devices and backends keep their functions. Releases move these slots.
//
// Sluice passes ggml a decoy of each struct, in which every word is a different function, and sees
// which one ggml calls.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_SLOTS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_SLOTS_H_

#include <cstddef>

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

inline constexpr size_t kMostSlots = 64;  // words in one of those structs

// One word of such a struct.
template <class Struct, class Value>
struct Slot {
  Value& In(Struct* object) const { return reinterpret_cast<Value*>(object)[index]; }
  size_t index = kMostSlots;
};

using ComputeFunction = Status (*)(Backend*, Graph*);
using OptimizeFunction = void (*)(Backend*, Graph*, void* parameters);  // older ones take two
using StartFunction = Backend* (*)(Device*, const char* parameters);
using SupportsFunction = bool (*)(Device*, const Tensor*);

struct Slots {
  Slot<Registry, const char* (*)(Registry*)> get_name;
  Slot<Registry, size_t (*)(Registry*)> get_device_count;
  Slot<Registry, void* (*)(Registry*, const char*)> get_proc_address;

  Slot<Device, StartFunction> init_backend;
  Slot<Device, SupportsFunction> supports_op;

  Slot<Backend, void (*)(Backend*)> free;
  Slot<Backend, void (*)(Backend*)> synchronize;
  Slot<Backend, void*> graph_plan_create;
  Slot<Backend, void*> graph_plan_free;
  Slot<Backend, ComputeFunction> graph_compute;
  Slot<Backend, Device*> device;
};
inline Slots slot_of;

// Sets `slot_of`, or throws.
void FindSlots();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_SLOTS_H_
