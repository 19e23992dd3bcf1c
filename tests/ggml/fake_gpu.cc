// A ggml backend that llama.cpp takes for a discrete GPU, or two if FAKE_GPUS=2. It computes on the
// CPU.
//
// Like ggml's CUDA backend, it has a host buffer type and events, and asks for batches of 32 or
// more whose weights are in host memory. It is as strict about memory: the host faults if it
// touches a device's, and a device aborts on an operand that is not in its own. It prints each
// operation.

#include <ggml-backend-impl.h>
#include <ggml-cpu.h>
#include <ggml-impl.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>

namespace {

constexpr int64_t kOffloadBatch = 32;

struct Gpu {
  const char* name;
  ggml_backend_device device{};
  ggml_backend_buffer_type memory{};
  std::set<ggml_backend_buffer_t> buffers{};
};

Gpu gpus[] = {{"Fake0"}, {"Fake1"}};

Gpu& GpuOf(ggml_backend_dev_t device) { return *static_cast<Gpu*>(device->context); }

// Makes a device's memory accessible while it lives.
class Access {
 public:
  explicit Access(ggml_backend_dev_t device) : gpu_(GpuOf(device)) {
    Protect(PROT_READ | PROT_WRITE);
  }
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
  ~Access() { Protect(PROT_NONE); }

 private:
  void Protect(int access) {
    for (ggml_backend_buffer_t buffer : gpu_.buffers) {
      GGML_ASSERT(mprotect(buffer->context, buffer->size, access) == 0);
    }
  }

  Gpu& gpu_;
};

ggml_backend_buffer_t AllocateOnDevice(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_i calls{};
  calls.free_buffer = [](ggml_backend_buffer_t buffer) {
    GpuOf(buffer->buft->device).buffers.erase(buffer);
    munmap(buffer->context, buffer->size);
  };
  calls.get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; };
  calls.set_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* from,
                        size_t offset, size_t size) {
    const Access access(buffer->buft->device);
    std::memcpy(static_cast<char*>(tensor->data) + offset, from, size);
  };
  calls.get_tensor = [](ggml_backend_buffer_t buffer, const ggml_tensor* tensor, void* to,
                        size_t offset, size_t size) {
    const Access access(buffer->buft->device);
    std::memcpy(to, static_cast<char*>(tensor->data) + offset, size);
  };
  calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
    const Access access(buffer->buft->device);
    std::memset(buffer->context, value, buffer->size);
  };
  void* data = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  ggml_backend_buffer_t buffer = ggml_backend_buffer_init(type, calls, data, bytes);
  GpuOf(type->device).buffers.insert(buffer);
  return buffer;
}

ggml_backend_buffer_type_t HostBufferType(ggml_backend_dev_t /*device*/) {
  static ggml_backend_buffer_type type = [] {
    ggml_backend_buffer_type_i calls = ggml_backend_cpu_buffer_type()->iface;
    calls.get_name = [](auto /*type*/) { return "Fake_Host"; };
    calls.alloc_buffer = [](ggml_backend_buffer_type_t self, size_t bytes) {
      ggml_backend_buffer_t buffer =
          ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
      if (buffer != nullptr) buffer->buft = self;
      return buffer;
    };
    return ggml_backend_buffer_type{calls, &gpus[0].device, nullptr};
  }();
  return &type;
}

ggml_status Compute(ggml_backend_t backend, ggml_cgraph* graph) {
  const Gpu& gpu = GpuOf(backend->device);
  for (int i = 0; i < graph->n_nodes; ++i) {
    const ggml_tensor* node = graph->nodes[i];
    if (ggml_op_is_empty(node->op) || ggml_is_empty(node)) continue;
    GGML_ASSERT(node->buffer->buft == &gpu.memory);
    for (const ggml_tensor* source : node->src) {
      GGML_ASSERT(source == nullptr || source->buffer->buft == &gpu.memory);
    }
    std::fprintf(stderr, "fake gpu: %s %s %s\n", gpu.name, ggml_op_desc(node), node->name);
  }
  const Access access(backend->device);
  return ggml_backend_graph_compute(static_cast<ggml_backend_t>(backend->context), graph);
}

ggml_backend_t StartBackend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {'f', 'a', 'k', 'e', ' ', 'g', 'p', 'u'};
  ggml_backend_i calls{};
  calls.get_name = [](ggml_backend_t backend) { return GpuOf(backend->device).name; };
  calls.free = [](ggml_backend_t backend) {
    ggml_backend_free(static_cast<ggml_backend_t>(backend->context));
    delete backend;
  };
  calls.graph_compute = Compute;
  // All work is done by the time that a call returns.
  calls.event_record = calls.event_wait = [](ggml_backend_t, ggml_backend_event_t) {};
  ggml_backend_t stock = ggml_backend_cpu_init();  // which is never Sluice's stand-in
  ggml_backend_cpu_set_n_threads(stock, 1);
  return new ggml_backend{&guid, calls, device, stock};
}

bool WantsToOffload(ggml_backend_dev_t /*device*/, const ggml_tensor* op) {
  if (op->op == GGML_OP_GET_ROWS) return false;
  if (op->op == GGML_OP_MUL_MAT) return op->ne[1] >= kOffloadBatch;
  return (op->op == GGML_OP_MUL_MAT_ID ? op->ne[2] : ggml_nrows(op)) >= kOffloadBatch;
}

ggml_backend_device_i DeviceCalls() {
  ggml_backend_device_i calls{};
  calls.get_name = calls.get_description = [](ggml_backend_dev_t self) { return GpuOf(self).name; };
  calls.get_memory = [](auto /*device*/, size_t* free, size_t* total) { *free = *total = 1 << 30; };
  calls.get_type = [](auto /*device*/) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  calls.get_props = [](ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
    *properties = {};
    properties->name = properties->description = GpuOf(self).name;
    properties->type = GGML_BACKEND_DEVICE_TYPE_GPU;
    ggml_backend_dev_memory(self, &properties->memory_free, &properties->memory_total);
    ggml_backend_dev_caps& caps = properties->caps;
    caps.async = caps.host_buffer = caps.events = caps.mmap_support = true;
  };
  calls.init_backend = StartBackend;
  calls.get_buffer_type = [](ggml_backend_dev_t self) { return &GpuOf(self).memory; };
  calls.get_host_buffer_type = HostBufferType;
  calls.supports_op = [](auto /*device*/, const ggml_tensor* op) {
    return ggml_backend_dev_supports_op(ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0), op);
  };
  calls.supports_buft = [](ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
    return type == &GpuOf(self).memory;
  };
  calls.offload_op = WantsToOffload;
  calls.event_new = [](ggml_backend_dev_t self) { return new ggml_backend_event{self, nullptr}; };
  calls.event_free = [](auto /*device*/, ggml_backend_event_t event) { delete event; };
  calls.event_synchronize = [](auto /*device*/, auto /*event*/) {};
  return calls;
}

ggml_backend_reg_t Register() {
  static ggml_backend_reg registry{GGML_BACKEND_API_VERSION, {}, nullptr};
  registry.iface.get_name = [](auto /*registry*/) { return "Fake"; };
  registry.iface.get_device_count = [](auto /*registry*/) -> size_t {
    const char* count = std::getenv("FAKE_GPUS");
    return count != nullptr && std::strcmp(count, "2") == 0 ? 2 : 1;
  };
  registry.iface.get_device = [](auto /*registry*/, size_t index) { return &gpus[index].device; };
  for (Gpu& gpu : gpus) {
    gpu.device = {DeviceCalls(), &registry, &gpu};
    gpu.memory.device = &gpu.device;
    gpu.memory.iface.get_name = [](auto type) { return GpuOf(type->device).name; };
    gpu.memory.iface.alloc_buffer = AllocateOnDevice;
    gpu.memory.iface.get_alignment = [](auto /*type*/) { return size_t{128}; };
  }
  return &registry;
}

}  // namespace

GGML_BACKEND_DL_IMPL(Register)
