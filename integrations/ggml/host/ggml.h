// All that the backend needs of ggml, declared here so that one binary serves every version.
//
// The functions are ggml's public ones, found at run time. The structs and numbers follow ggml's
// own, by the ggml authors. The other files in host/ check them against the ggml that is running,
// and tests/ggml/declarations.cc against the headers of each tested release.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_GGML_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_GGML_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <memory>

namespace sluice::ggml {

// Never read, or only through slots.h.
struct Arena;  // ggml_context
struct Backend;
struct Buffer;
struct BufferType;
struct Device;
struct Registry;
struct Scheduler;
struct ThreadPool;

inline constexpr int kDimensions = 4;

// The start of ggml_tensor.
struct Tensor {
  int32_t type;  // GGUF's number, which is also the sluice_dtype
  Buffer* buffer;
  int64_t ne[kDimensions];
  size_t nb[kDimensions];
  int32_t op;  // numbered anew in each release: see ops.h
  int32_t op_params[16];
  int32_t flags;
  Tensor* src[10];
  Tensor* view_src;
  size_t view_offs;
  void* data;
};

inline constexpr int32_t kTypeI32 = 26, kTypeI64 = 27;

// ggml_cgraph. Past `nodes`, use it only through graphs.h.
struct Graph {
  int size;  // 0 in a view of another graph
  int n_nodes;
  int n_leafs;
  Tensor** nodes;
  Tensor** grads;
  Tensor** grad_accs;
  Tensor** leafs;
  int32_t* use_counts;  // for each entry of the hash set
  size_t hash_size;
  uint32_t* hash_used;  // a bit for each entry
  Tensor** hash_keys;
  int32_t order;
  uint64_t uid;
};

using AbortCallback = bool (*)(void* data);
using EvalCallback = bool (*)(Tensor* node, bool ask, void* data);
using CustomOp = void (*)(Tensor* node, const Tensor* source, int thread, int threads, void* data);

// ggml_cplan, with which each plan of the CPU backend starts.
struct CpuPlan {
  size_t work_size;
  uint8_t* work_data;
  int n_threads;
  ThreadPool* threadpool;
  AbortCallback abort_callback;
  void* abort_callback_data;
  bool use_ref;  // only if the backend has a setter for it
};

// ggml_init_params.
struct ArenaOptions {
  size_t mem_size;
  void* mem_buffer;
  bool no_alloc;
};

// ggml_backend_feature.
struct Feature {
  const char* name;
  const char* value;
};

// ggml_status.
using Status = int32_t;
inline constexpr Status kFailed = -1, kSuccess = 0, kAborted = 1;

// ggml_prec, from the finest to the coarsest.
inline constexpr int32_t kPrecisionF32 = 10, kPrecisionBf16 = 15, kPrecisionQ8 = 30;

inline constexpr int kAllThreads = -1;  // GGML_N_TASKS_MAX

// X(name, result, parameters...)
#define SLUICE_GGML_FUNCTIONS(X)                                                                \
  X(ggml_add, Tensor*, Arena*, Tensor*, Tensor*)                                                \
  X(ggml_backend_buffer_free, void, Buffer*)                                                    \
  X(ggml_backend_buffer_get_base, void*, Buffer*)                                               \
  X(ggml_backend_buffer_get_type, BufferType*, Buffer*)                                         \
  X(ggml_backend_buffer_get_usage, int32_t, Buffer*)                                            \
  X(ggml_backend_buffer_is_host, bool, Buffer*)                                                 \
  X(ggml_backend_buffer_name, const char*, Buffer*)                                             \
  X(ggml_backend_buft_alloc_buffer, Buffer*, BufferType*, size_t)                               \
  X(ggml_backend_buft_get_device, Device*, BufferType*)                                         \
  X(ggml_backend_cpu_buffer_type, BufferType*)                                                  \
  X(ggml_backend_dev_backend_reg, Registry*, Device*)                                           \
  X(ggml_backend_dev_by_name, Device*, const char*)                                             \
  X(ggml_backend_dev_init, Backend*, Device*, const char*)                                      \
  X(ggml_backend_dev_supports_op, bool, Device*, const Tensor*)                                 \
  X(ggml_backend_free, void, Backend*)                                                          \
  X(ggml_backend_get_device, Device*, Backend*)                                                 \
  X(ggml_backend_graph_compute_async, Status, Backend*, Graph*)                                 \
  X(ggml_backend_graph_plan_create, void*, Backend*, Graph*)                                    \
  X(ggml_backend_graph_plan_free, void, Backend*, void*)                                        \
  X(ggml_backend_reg_by_name, Registry*, const char*)                                           \
  X(ggml_backend_reg_dev_count, size_t, Registry*)                                              \
  X(ggml_backend_reg_get_proc_address, void*, Registry*, const char*)                           \
  X(ggml_backend_reg_name, const char*, Registry*)                                              \
  X(ggml_backend_sched_free, void, Scheduler*)                                                  \
  X(ggml_backend_sched_graph_compute, Status, Scheduler*, Graph*)                               \
  X(ggml_backend_sched_new, Scheduler*, Backend**, BufferType**, int, size_t, bool, bool)       \
  X(ggml_backend_sched_reset, void, Scheduler*)                                                 \
  X(ggml_backend_sched_set_eval_callback, void, Scheduler*, EvalCallback, void*)                \
  X(ggml_backend_synchronize, void, Backend*)                                                   \
  X(ggml_backend_tensor_alloc, Status, Buffer*, Tensor*, void*)                                 \
  X(ggml_blck_size, int64_t, int32_t)                                                           \
  X(ggml_build_forward_expand, void, Graph*, Tensor*)                                           \
  X(ggml_free, void, Arena*)                                                                    \
  X(ggml_get_mem_buffer, void*, const Arena*)                                                   \
  X(ggml_get_name, const char*, const Tensor*)                                                  \
  X(ggml_graph_nodes, Tensor**, Graph*)                                                         \
  X(ggml_init, Arena*, ArenaOptions)                                                            \
  X(ggml_is_contiguous, bool, const Tensor*)                                                    \
  X(ggml_is_quantized, bool, int32_t)                                                           \
  X(ggml_map_custom1, Tensor*, Arena*, Tensor*, CustomOp, int, void*)                           \
  X(ggml_nbytes, size_t, const Tensor*)                                                         \
  X(ggml_new_graph_custom, Graph*, Arena*, size_t, bool)                                        \
  X(ggml_new_tensor_4d, Tensor*, Arena*, int32_t, int64_t, int64_t, int64_t, int64_t)           \
  X(ggml_op_desc, const char*, const Tensor*)                                                   \
  X(ggml_op_name, const char*, int32_t)                                                         \
  X(ggml_scale, Tensor*, Arena*, Tensor*, float)                                                \
  X(ggml_set_output, void, Tensor*)                                                             \
  X(ggml_status_to_string, const char*, Status)                                                 \
  X(ggml_threadpool_params_init, void, void*, int)                                              \
  X(ggml_type_name, const char*, int32_t)                                                       \
  X(ggml_type_size, size_t, int32_t)                                                            \
  X(ggml_view_4d, Tensor*, Arena*, Tensor*, int64_t, int64_t, int64_t, int64_t, size_t, size_t, \
    size_t, size_t)

// Null until binding.h sets them.
#define SLUICE_DECLARE(name, Result, ...) inline Result (*name)(__VA_ARGS__) = nullptr;
SLUICE_GGML_FUNCTIONS(SLUICE_DECLARE)
#undef SLUICE_DECLARE

struct Free {
  void operator()(Arena* arena) const { ggml_free(arena); }
  void operator()(Backend* backend) const { ggml_backend_free(backend); }
  void operator()(Buffer* buffer) const { ggml_backend_buffer_free(buffer); }
  void operator()(Scheduler* scheduler) const { ggml_backend_sched_free(scheduler); }
};
template <class T>
using Owned = std::unique_ptr<T, Free>;

// Room for a few tensors without their data, and a graph of them.
inline constexpr size_t kSmallArenaBytes = 1 << 16;
inline Owned<Arena> SmallArena() {
  return Owned<Arena>(ggml_init({kSmallArenaBytes, nullptr, true}));
}

inline int64_t RowCount(const Tensor& t) { return t.ne[1] * t.ne[2] * t.ne[3]; }
inline bool IsMatrix(const Tensor& t) { return t.ne[2] == 1 && t.ne[3] == 1; }

inline bool SameShape(const Tensor& a, const Tensor& b) {
  return std::memcmp(a.ne, b.ne, sizeof(a.ne)) == 0;
}

// Whether it has nothing past that many sources and parameters. A later ggml may add either.
inline bool HasOnly(const Tensor& op, size_t sources, size_t parameters) {
  return std::all_of(op.src + sources, std::end(op.src), [](Tensor* t) { return t == nullptr; }) &&
         std::all_of(op.op_params + parameters, std::end(op.op_params),
                     [](int32_t p) { return p == 0; });
}

inline float FloatParameter(const Tensor& op, size_t index) {
  float value;
  std::memcpy(&value, &op.op_params[index], sizeof(value));
  return value;
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_GGML_H_
