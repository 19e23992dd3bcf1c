#include "integrations/ggml/buffers.h"

#include <ggml-backend-impl.h>

#include <cstdio>
#include <cstring>
#include <list>
#include <new>
#include <optional>
#include <string>

#include "integrations/ggml/library.h"
#include "integrations/ggml/memory.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/weights.h"

namespace sluice::ggml {
namespace {

// What a ggml buffer's `context` points to.
struct BufferState {
  BufferState(void* start, bool is_owned) : data(start), owned(is_owned) {}
  BufferState(const BufferState&) = delete;
  BufferState& operator=(const BufferState&) = delete;
  ~BufferState() {
    if (owned) operator delete(data, kAlignment);
  }

  static constexpr std::align_val_t kAlignment{64};

  void* data;
  bool owned;
  std::optional<MappedWeights> mapped;
  PackingBudget budget;
  std::list<PackedTensor> packed;  // a list, because each tensor's `extra` points into it
};

BufferState& StateOf(ggml_backend_buffer_t buffer) {
  return *static_cast<BufferState*>(buffer->context);
}

bool IsWorthPacking(const ggml_tensor& tensor) {
  // The embeddings come here only when they are also the output layer. Their lookups keep the
  // file's pages resident, so a packed copy would be a second one.
  const bool tied = std::strcmp(tensor.name, "token_embd.weight") == 0;
  return !tied && tensor.view_src == nullptr && HasFormat(tensor.type) &&
         ggml_is_contiguous(&tensor);
}

// llama.cpp's --cpu-moe knows them by name too.
bool HoldsExperts(const ggml_tensor& tensor) { return std::strstr(tensor.name, "exps") != nullptr; }

// ggml's init_tensor, for a buffer over a mapped file. A tensor that is not packed is read in
// place.
ggml_status PackOnLoad(ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
  BufferState& state = StateOf(buffer);
  const size_t bytes = ggml_nbytes(tensor);
  if (!IsWorthPacking(*tensor)) return GGML_STATUS_SUCCESS;
  // This fails under --mlock: llama.cpp has then locked the file up to this tensor's first page.
  if (!ReleasePages(tensor->data, bytes)) return GGML_STATUS_SUCCESS;
  if (const char* reason = HoldsExperts(*tensor) ? state.mapped->WhyNotPackExperts() : nullptr) {
    Report::Get().WarnOnce(std::string(reason) +
                           ", so its experts are read in place, which is slower");
    return GGML_STATUS_SUCCESS;
  }
  if (!state.budget.TryTake(bytes)) {
    Report::Get().WarnOnce(
        "packing would take over half of the memory that this process may use, so some weights are "
        "read in place, which is slower");
    return GGML_STATUS_SUCCESS;
  }
  try {
    tensor->extra = &state.packed.emplace_back(Pack(*tensor));
    Report::Get().packed_bytes += bytes;
    PreventFaultAround(tensor->data, bytes);
    ReleasePages(state.data, buffer->size);  // packing has faulted its neighbours in too
  } catch (const std::exception& error) {
    state.budget.Return(bytes);
    std::fprintf(stderr, "sluice: %s is read in place: %s\n", tensor->name, error.what());
  }
  return GGML_STATUS_SUCCESS;
}

char* At(const ggml_tensor* tensor, size_t offset) {
  return static_cast<char*>(tensor->data) + offset;
}

// Fields are set by name, here and elsewhere, because ggml's versions order them differently.
ggml_backend_buffer_t MakeBuffer(ggml_backend_buffer_type_t type, BufferState* state,
                                 size_t bytes) {
  ggml_backend_buffer_i calls{};
  calls.free_buffer = [](ggml_backend_buffer_t buffer) { delete &StateOf(buffer); };
  calls.get_base = [](ggml_backend_buffer_t buffer) { return StateOf(buffer).data; };
  calls.memset_tensor = [](auto /*buffer*/, ggml_tensor* tensor, uint8_t value, size_t offset,
                           size_t size) { std::memset(At(tensor, offset), value, size); };
  calls.set_tensor = [](auto /*buffer*/, ggml_tensor* tensor, const void* from, size_t offset,
                        size_t size) { std::memcpy(At(tensor, offset), from, size); };
  calls.get_tensor = [](auto /*buffer*/, const ggml_tensor* tensor, void* to, size_t offset,
                        size_t size) { std::memcpy(to, At(tensor, offset), size); };
  calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
    std::memset(StateOf(buffer).data, value, buffer->size);
  };
  // llama.cpp has faulted the whole file in. Release it first, so that packing raises no peak.
  if (!state->owned && IsMappedFile(state->data, bytes)) {
    state->mapped.emplace(state->data, bytes);
    if (ReleasePages(state->data, bytes)) calls.init_tensor = PackOnLoad;
  }
  return ggml_backend_buffer_init(type, calls, state, bytes);
}

ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  void* data = operator new(bytes, BufferState::kAlignment, std::nothrow);
  if (data == nullptr) return nullptr;
  return MakeBuffer(type, new BufferState(data, true), bytes);
}

}  // namespace

ggml_backend_buffer_type_t BufferType(ggml_backend_dev_t device) {
  static ggml_backend_buffer_type type = [&] {
    ggml_backend_buffer_type_i calls{};
    calls.get_name = [](auto /*type*/) { return "Sluice"; };
    calls.alloc_buffer = Allocate;
    calls.get_alignment = [](auto /*type*/) { return size_t{32}; };  // as in a GGUF file
    calls.is_host = [](auto /*type*/) { return true; };
    return ggml_backend_buffer_type{calls, device, nullptr};
  }();
  return &type;
}

ggml_backend_buffer_t BufferFromHostMemory(ggml_backend_dev_t device, void* data, size_t bytes,
                                           size_t /*largest_tensor*/) {
  return MakeBuffer(BufferType(device), new BufferState(data, false), bytes);
}

bool IsSluiceBuffer(ggml_backend_buffer_t buffer) {
  return buffer != nullptr && buffer->buft->iface.alloc_buffer == Allocate;
}

}  // namespace sluice::ggml
