#include "integrations/ggml/host/tensors.h"

#include <string_view>
#include <utility>

#include "integrations/ggml/host/binding.h"
#include "integrations/ggml/host/ops.h"
#include "sluice/sluice.h"

namespace sluice::ggml {
namespace {

constexpr const char* kWhat = "layout of a tensor";

// Only compares fields, and follows no pointer, so any layout is safe.
void CheckFields(Arena* arena) {
  Tensor* t = ggml_new_tensor_4d(arena, SLUICE_F16, 2, 3, 5, 7);
  const Tensor* view = ggml_view_4d(arena, t, 1, 1, 1, 1, 2, 2, 2, 4);
  Require(t->type == SLUICE_F16 && t->ne[0] == 2 && t->ne[3] == 7 && t->nb[0] == 2 &&
              t->nb[3] == 60 && t->flags == 0 && view->src[0] == t && view->view_src == t &&
              view->view_offs == 4,
          kWhat);

  const Owned<Buffer> buffer(
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), ggml_nbytes(t)));
  void* memory = ggml_backend_buffer_get_base(buffer.get());
  ggml_backend_tensor_alloc(buffer.get(), t, memory);
  Require(t->buffer == buffer.get() && t->data == memory, kWhat);
}

void CheckNodes(Arena* arena) {
  Tensor* x = ggml_new_tensor_4d(arena, SLUICE_F32, 1, 1, 1, 1);
  Tensor* scaled = ggml_scale(arena, x, 3);
  Tensor* sum = ggml_add(arena, scaled, x);
  Require(FloatParameter(*scaled, 0) == 3 && sum->src[0] == scaled && sum->src[1] == x, kWhat);
  // `op` is the field from which ggml names a node.
  std::swap(scaled->op, sum->op);
  Require(ggml_op_desc(scaled) == std::string_view("ADD"), kWhat);
  std::swap(scaled->op, sum->op);
  Require(OpOf(*sum) == Op::kAdd && OpOf(*x) == Op::kNone, "names of operations");

  ggml_set_output(sum);
  node_flags.output = sum->flags;
  ggml_build_forward_expand(ggml_new_graph_custom(arena, 4, false), sum);
  node_flags.compute = scaled->flags;
  Require(node_flags.output != 0 && sum->flags == (node_flags.output | node_flags.compute), kWhat);
}

void CheckNumbers() {
  const auto is = [](Status status, const char* word) {
    return std::strstr(ggml_status_to_string(status), word) != nullptr;
  };
  Require(is(kSuccess, "success") && is(kAborted, "aborted") && is(kFailed, "operation failed"),
          "statuses");
  Require(ggml_type_name(SLUICE_F32) == std::string_view("f32") &&
              ggml_type_name(kTypeI32) == std::string_view("i32") &&
              ggml_type_name(kTypeI64) == std::string_view("i64"),
          "numbers of types");
}

}  // namespace

void CheckTensors() {
  const Owned<Arena> arena = SmallArena();
  CheckNumbers();
  CheckFields(arena.get());
  CheckNodes(arena.get());
}

}  // namespace sluice::ggml
