#include "integrations/ggml/abi.h"

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "integrations/ggml/versions.h"

namespace sluice::ggml {
namespace {

void Require(bool agrees, const std::string& what) {
  if (agrees) return;
  throw std::runtime_error("its headers do not match this ggml in " + what +
                           "; build it again from this llama.cpp's own source");
}

void CheckVersion() {
  constexpr size_t kCommitDigits = 7;
  const bool commits_known =
      *SLUICE_GGML_COMMIT != '\0' && std::strcmp(ggml_commit(), "unknown") != 0;
  if (std::strcmp(ggml_version(), SLUICE_GGML_VERSION) == 0 &&
      (!commits_known || std::strncmp(ggml_commit(), SLUICE_GGML_COMMIT, kCommitDigits) == 0)) {
    return;
  }
  throw std::runtime_error(std::string("it was built for ggml " SLUICE_GGML_VERSION
                                       " " SLUICE_GGML_COMMIT ", but this is ") +
                           ggml_version() + " " + ggml_commit() +
                           "; build it again with this llama.cpp as SLUICE_LLAMA_SOURCE");
}

// Every operation that the backend names. Each list is in ggml's order, so that the first mismatch
// comes before any value that is past the end of ggml's table of names.
void CheckEnumerators() {
#define SLUICE_CHECK(name_of, prefix, name) \
  Require(name_of(prefix##name) == std::string_view(#name), #prefix #name)
#define SLUICE_OP(name) SLUICE_CHECK(ggml_op_name, GGML_OP_, name)
#define SLUICE_UNARY(name) SLUICE_CHECK(ggml_unary_op_name, GGML_UNARY_OP_, name)
#define SLUICE_GLU(name) SLUICE_CHECK(ggml_glu_op_name, GGML_GLU_OP_, name)
  SLUICE_OP(NONE), SLUICE_OP(ADD), SLUICE_OP(ADD_ID), SLUICE_OP(MUL), SLUICE_OP(SQR);
  SLUICE_OP(MUL_MAT), SLUICE_OP(MUL_MAT_ID), SLUICE_OP(CONT), SLUICE_OP(RESHAPE), SLUICE_OP(VIEW);
  SLUICE_OP(PERMUTE), SLUICE_OP(TRANSPOSE), SLUICE_OP(FLASH_ATTN_EXT), SLUICE_OP(UNARY);
  SLUICE_OP(GLU);
  SLUICE_UNARY(RELU), SLUICE_UNARY(GELU), SLUICE_UNARY(GELU_QUICK), SLUICE_UNARY(SILU);
  SLUICE_UNARY(GELU_ERF);
  SLUICE_GLU(REGLU), SLUICE_GLU(GEGLU), SLUICE_GLU(SWIGLU), SLUICE_GLU(SWIGLU_OAI);
  SLUICE_GLU(GEGLU_ERF), SLUICE_GLU(GEGLU_QUICK);
#undef SLUICE_GLU
#undef SLUICE_UNARY
#undef SLUICE_OP
#undef SLUICE_CHECK
  if (kClampedSwiglu >= 0) {
    const char* name = ggml_glu_op_name(static_cast<ggml_glu_op>(kClampedSwiglu));
    Require(name == std::string_view("SWIGLU_CLAMP"), "GGML_GLU_OP_SWIGLU_CLAMP");
  }
}

void CheckTensors(ggml_context* context) {
  ggml_tensor* t = ggml_new_tensor_4d(context, GGML_TYPE_F16, 2, 3, 5, 7);
  // A context's memory starts with ggml's own header for the first tensor.
  const auto header = reinterpret_cast<char*>(t) - static_cast<char*>(ggml_get_mem_buffer(context));
  Require(header + sizeof(*t) == ggml_tensor_overhead(), "the size of ggml_tensor");
  ggml_set_input(t);
  const int input_flags = t->flags;
  ggml_set_output(t);
  const ggml_tensor* view = ggml_view_1d(context, t, 1, 4);
  Require(t->type == GGML_TYPE_F16 && t->ne[0] == 2 && t->ne[3] == 7 && t->nb[3] == 60 &&
              t->name == ggml_get_name(t) && input_flags == GGML_TENSOR_FLAG_INPUT &&
              t->flags == (GGML_TENSOR_FLAG_INPUT | GGML_TENSOR_FLAG_OUTPUT) &&
              view->op == GGML_OP_VIEW && view->src[0] == t && view->view_src == t &&
              view->view_offs == 4,
          "the fields of ggml_tensor");

  const ggml_backend_buffer_ptr buffer(
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), ggml_nbytes(t)));
  void* memory = ggml_backend_buffer_get_base(buffer.get());
  ggml_backend_tensor_alloc(buffer.get(), t, memory);
  Require(t->buffer == buffer.get() && t->data == memory, "the fields of ggml_tensor");
}

// Where attention.cc and gates.cc find their operands and parameters.
void CheckOperands(ggml_context* context) {
  const auto tensor = [&](ggml_type type, int64_t cols, int64_t rows) {
    return ggml_new_tensor_2d(context, type, cols, rows);
  };
  const auto parameter = [](const ggml_tensor* op, uint32_t i) {
    return ggml_get_op_params_f32(op, i);
  };
  ggml_tensor *q = tensor(GGML_TYPE_F32, 64, 64), *k = tensor(GGML_TYPE_F16, 64, 64);
  ggml_tensor *v = tensor(GGML_TYPE_F16, 64, 64), *mask = tensor(GGML_TYPE_F16, 64, 64);
  ggml_tensor* sinks = tensor(GGML_TYPE_F32, 1, 1);
  ggml_tensor* attention = ggml_flash_attn_ext(context, q, k, v, mask, 2, 3, 5);
  ggml_flash_attn_ext_add_sinks(attention, sinks);
  const std::array operands = {q, k, v, mask, sinks};
  Require(std::equal(operands.begin(), operands.end(), attention->src) &&
              parameter(attention, 0) == 2 && parameter(attention, 1) == 3 &&
              parameter(attention, 2) == 5,
          "the operands of attention");

  const ggml_tensor* clamped = ggml_swiglu_oai(context, q, q, 2, 3);
  Require(parameter(clamped, 2) == 2 && parameter(clamped, 3) == 3 &&
              ggml_get_op_params_i32(ggml_swiglu_swapped(context, q), 1) == 1,
          "the parameters of a GLU");
}

void CheckGraphs(ggml_context* context) {
  constexpr int kCapacity = 8;
  ggml_tensor* square = ggml_sqr(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1));
  ggml_cgraph* graph = ggml_new_graph_custom(context, kCapacity, false);
  ggml_build_forward_expand(graph, ggml_add(context, square, square));
  Require(graph->size == kCapacity && graph->n_nodes == 2 && graph->n_leafs == 1 &&
              graph->nodes == ggml_graph_nodes(graph),
          "the fields of ggml_cgraph");
  // The list of nodes follows the struct.
  Require(reinterpret_cast<void*>(graph + 1) == graph->nodes, "the size of ggml_cgraph");
  Require(ggml_node_get_use_count(graph, 0) == 2 && ggml_node_get_use_count(graph, 1) == 0,
          "a graph's counts of uses");
  Require(square->flags == kComputeFlag, "the flags of a node");
}

// One of ggml's structs that hold a table of functions. Every word of it, and of some room past its
// end, starts as a pointer to a function that does nothing. So ggml may call a wrong slot safely.
template <class Struct>
class Decoy {
 public:
  explicit Decoy(const char* name) : name_(name) {
    words_.fill([] { return static_cast<void*>(nullptr); });
  }

  Struct* get() { return reinterpret_cast<Struct*>(words_.data()); }
  Struct* operator->() { return get(); }

  // Requires that call() reaches this slot.
  template <class Result, class... Arguments, class Call>
  void Expect(Result (*&slot)(Arguments...), const Call& call) {
    const auto before = std::exchange(slot, [](Arguments...) {
      reached_ = true;
      return Result();
    });
    reached_ = false;
    call();
    slot = before;
    Require(reached_, name_);
  }

  void ExpectThat(bool agrees) const { Require(agrees, name_); }

 private:
  static constexpr size_t kSpareWords = 32;
  static inline thread_local bool reached_ = false;

  const char* name_;
  std::array<void* (*)(), sizeof(Struct) / sizeof(void*) + kSpareWords> words_{};
};

void CheckRegistry() {
  Decoy<ggml_backend_reg> registry("ggml_backend_reg");
  ggml_backend_reg_t self = registry.get();
  registry.Expect(self->iface.get_name, [&] { ggml_backend_reg_name(self); });
  registry.Expect(self->iface.get_device_count, [&] { ggml_backend_reg_dev_count(self); });
  registry.Expect(self->iface.get_proc_address,
                  [&] { ggml_backend_reg_get_proc_address(self, ""); });
}

void CheckDevice() {
  Decoy<ggml_backend_device> device("ggml_backend_device");
  ggml_backend_dev_t self = device.get();
  ggml_backend_device_i& calls = self->iface;
  self->reg = nullptr;
  device.ExpectThat(ggml_backend_dev_backend_reg(self) == nullptr);
  device.Expect(calls.init_backend, [&] { ggml_backend_dev_init(self, nullptr); });
  device.Expect(calls.supports_op, [&] { ggml_backend_dev_supports_op(self, nullptr); });
}

void CheckBackend() {
  Decoy<ggml_backend> backend("ggml_backend");
  ggml_backend_t self = backend.get();
  ggml_backend_i& calls = self->iface;
  self->device = nullptr;
  backend.ExpectThat(ggml_backend_get_device(self) == nullptr);
  backend.Expect(calls.get_name, [&] { ggml_backend_name(self); });
  backend.Expect(calls.free, [&] { ggml_backend_free(self); });
  backend.Expect(calls.graph_plan_create, [&] { ggml_backend_graph_plan_create(self, nullptr); });
  backend.Expect(calls.graph_plan_free, [&] { ggml_backend_graph_plan_free(self, nullptr); });
  backend.Expect(calls.graph_compute, [&] { ggml_backend_graph_compute_async(self, nullptr); });
  // Only the scheduler calls graph_optimize, which lies between this and `device`.
  backend.Expect(calls.event_wait, [&] { ggml_backend_event_wait(self, nullptr); });
}

}  // namespace

void CheckAbi() {
  constexpr size_t kContextBytes = 1 << 16;
  CheckVersion();
  CheckEnumerators();
  const ggml_context_ptr context(ggml_init({kContextBytes, nullptr, true}));
  CheckTensors(context.get());
  CheckOperands(context.get());
  CheckGraphs(context.get());
  CheckRegistry();
  CheckDevice();
  CheckBackend();
}

}  // namespace sluice::ggml
