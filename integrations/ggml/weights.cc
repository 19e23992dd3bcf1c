#include "integrations/ggml/weights.h"

#include <ggml-backend-impl.h>

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <list>
#include <memory>
#include <new>
#include <string>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "integrations/ggml/report.h"

namespace sluice::ggml {
namespace {

#ifdef __linux__
// Whether dropping these pages can lose nothing: they lie in one read-only mapping of a file.
bool IsMappedFile(const void* data, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0, end = 0;
    char access[5] = {};
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s", &begin, &end, access);
    if (begin <= address && address + bytes <= end) return std::strcmp(access, "r--s") == 0;
  }
  return false;
}

// Fails if they are locked.
bool ReleasePages(void* data, size_t bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  return madvise(static_cast<char*>(data) - into_page, bytes + into_page, MADV_DONTNEED) == 0;
}

// A fault maps up to 2 MiB of its neighbours too, so ggml's reads of the small tensors between ours
// would bring released pages back. But it stays within its own mapping, and any change of flags
// makes these pages another.
void FenceOff(void* data, size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, data, bytes)) madvise(data, bytes / page * page, MADV_DONTDUMP);
}

size_t MemoryLimit() {
  size_t of_cgroup = 0;  // stays so for "max"
  std::ifstream("/sys/fs/cgroup/memory.max") >> of_cgroup;
  const size_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return of_cgroup == 0 ? physical : std::min(physical, of_cgroup);
}
#else
size_t MemoryLimit() { return 0; }
bool IsMappedFile(const void* /*data*/, size_t /*bytes*/) { return false; }
bool ReleasePages(void* /*data*/, size_t /*bytes*/) { return false; }
void FenceOff(void* /*data*/, size_t /*bytes*/) {}
#endif

Weights MakeWeights(Context& context, const ggml_tensor& tensor, int64_t index,
                    sluice_storage storage) {
  const char* data = static_cast<const char*>(tensor.data) + index * tensor.nb[2];
  return {context, View(data, tensor.ne[1], tensor.ne[0], 0, tensor.type), nullptr, storage,
          SLUICE_PRECISION_FAST};
}

// The system can drop a file's pages, but not packed weights. So that a model larger than memory
// still runs, they get half of it at most.
std::atomic<size_t> packed_bytes{0};

bool HasRoomToPack(size_t bytes) {
  static const size_t most = MemoryLimit() / 2;
  return packed_bytes + bytes <= most;
}

// A buffer's context.
struct Memory {
  Memory(void* start, bool is_owned) : data(start), owned(is_owned) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    packed_bytes -= own_packed_bytes;
    if (owned) operator delete(data, kAlignment);
  }

  static constexpr std::align_val_t kAlignment{64};

  void* data;
  bool owned;
  size_t own_packed_bytes = 0;
  std::list<std::vector<Weights>> packed;  // each is the `extra` of a tensor
};

Memory& MemoryOf(ggml_backend_buffer_t buffer) { return *static_cast<Memory*>(buffer->context); }

ggml_status Pack(ggml_backend_buffer_t buffer, ggml_tensor* tensor) {
  const size_t bytes = ggml_nbytes(tensor);
  // As an output layer, these are tied to the embeddings, whose lookups keep the file's pages
  // resident.
  const bool tied = std::strcmp(tensor->name, "token_embd.weight") == 0;
  if (tied || tensor->view_src != nullptr || !HasFormat(tensor->type) ||
      !ggml_is_contiguous(tensor) || !HasRoomToPack(bytes)) {
    return GGML_STATUS_SUCCESS;
  }
  // llama.cpp locks a model as it loads, up to the page where this tensor starts.
  if (!ReleasePages(tensor->data, bytes)) return GGML_STATUS_SUCCESS;
  try {
    Context context(CpuBackend());
    std::vector<Weights> matrices;
    for (int64_t i = 0; i < tensor->ne[2] * tensor->ne[3]; ++i) {
      matrices.push_back(MakeWeights(context, *tensor, i, SLUICE_PACK));
    }
    tensor->extra = &MemoryOf(buffer).packed.emplace_back(std::move(matrices));
    MemoryOf(buffer).own_packed_bytes += bytes;
    packed_bytes += bytes;
    Report::Get().packed_bytes += bytes;
    FenceOff(tensor->data, bytes);
    ReleasePages(MemoryOf(buffer).data, buffer->size);  // packing has faulted neighbours in too
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: %s is read in place: %s\n", tensor->name, error.what());
  }
  return GGML_STATUS_SUCCESS;
}

char* At(const ggml_tensor* tensor, size_t offset) {
  return static_cast<char*>(tensor->data) + offset;
}

// Fields are set by name, here and elsewhere, because ggml's versions order them differently.
ggml_backend_buffer_t MakeBuffer(ggml_backend_buffer_type_t type, Memory* memory, size_t bytes) {
  ggml_backend_buffer_i calls{};
  calls.free_buffer = [](ggml_backend_buffer_t buffer) { delete &MemoryOf(buffer); };
  calls.get_base = [](ggml_backend_buffer_t buffer) { return MemoryOf(buffer).data; };
  calls.memset_tensor = [](auto /*buffer*/, ggml_tensor* tensor, uint8_t value, size_t offset,
                           size_t size) { std::memset(At(tensor, offset), value, size); };
  calls.set_tensor = [](auto /*buffer*/, ggml_tensor* tensor, const void* from, size_t offset,
                        size_t size) { std::memcpy(At(tensor, offset), from, size); };
  calls.get_tensor = [](auto /*buffer*/, const ggml_tensor* tensor, void* to, size_t offset,
                        size_t size) { std::memcpy(to, At(tensor, offset), size); };
  calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
    std::memset(MemoryOf(buffer).data, value, buffer->size);
  };
  // llama.cpp has faulted the whole file in. Let go of it first, so that packing raises no peak.
  if (!memory->owned && IsMappedFile(memory->data, bytes) && ReleasePages(memory->data, bytes)) {
    calls.init_tensor = Pack;
  }
  return ggml_backend_buffer_init(type, calls, memory, bytes);
}

ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  void* data = operator new(bytes, Memory::kAlignment, std::nothrow);
  if (data == nullptr) return nullptr;
  return MakeBuffer(type, new Memory(data, true), bytes);
}

}  // namespace

const char* CpuBackend() {
  static const char* const name = [] {
    const char* chosen = Context().backend();
    return std::strncmp(chosen, "cuda", 4) == 0 ? Context("cpu").backend() : chosen;
  }();
  return name;
}

bool HasFormat(ggml_type type) {
  // An empty matrix asks the library itself, which may be newer than this file.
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
  return has[type];
}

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

ggml_backend_buffer_t WrapMemory(ggml_backend_dev_t device, void* data, size_t bytes,
                                 size_t /*largest_tensor*/) {
  return MakeBuffer(BufferType(device), new Memory(data, false), bytes);
}

bool IsOurs(ggml_backend_buffer_t buffer) {
  return buffer != nullptr && buffer->buft->iface.alloc_buffer == Allocate;
}

Layer::Layer(Context& context, const ggml_tensor& tensor, int64_t index) {
  if (tensor.extra != nullptr) {
    packed_ = &(*static_cast<const std::vector<Weights>*>(tensor.extra))[index];
  } else {
    // ggml may write to these between calls, and a loan costs next to nothing.
    borrowed_ = MakeWeights(context, tensor, index, SLUICE_BORROW);
  }
}

}  // namespace sluice::ggml
