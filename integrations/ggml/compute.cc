#include "integrations/ggml/compute.h"

#include <ggml-impl.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "integrations/ggml/attention.h"
#include "integrations/ggml/claims.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/nodes.h"
#include "integrations/ggml/report.h"
#include "integrations/ggml/weights.h"

namespace sluice::ggml {
namespace {

float* RowAt(const ggml_tensor& t, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
  return reinterpret_cast<float*>(static_cast<char*>(t.data) + i1 * t.nb[1] + i2 * t.nb[2] +
                                  i3 * t.nb[3]);
}

sluice_matrix MatrixAt(const ggml_tensor& t, int64_t i2, int64_t i3) {
  return View(RowAt(t, 0, i2, i3), t.ne[1], t.ne[0], t.ne[1] == 1 ? 0 : t.nb[1]);
}

// The bytes from each row to the next, if that is the same across dimensions 1 to 3 and no rows
// overlap; else 0.
int64_t UniformRowStride(const ggml_tensor& t) {
  size_t stride = 0;
  size_t rows = 1;
  for (int dim = 1; dim < GGML_MAX_DIMS; rows *= t.ne[dim++]) {
    if (t.ne[dim] == 1) continue;
    if (rows == 1) stride = t.nb[dim];
    if (t.nb[dim] != rows * stride || stride < t.ne[0] * sizeof(float)) return 0;
  }
  return static_cast<int64_t>(rows == 1 ? t.ne[0] * sizeof(float) : stride);
}

// Dimensions 1 to 3 as the rows of one matrix. They must have a uniform stride.
sluice_matrix AllRows(const ggml_tensor& t) {
  return View(RowAt(t, 0), ggml_nrows(&t), t.ne[0], UniformRowStride(t));
}

// Whether one sluice_linear can do this: a MUL_MAT of one weight matrix and evenly spaced rows.
bool IsSingleMatmul(const ggml_tensor& op) {
  return op.op == GGML_OP_MUL_MAT && ggml_is_matrix(op.src[0]) && UniformRowStride(*op.src[1]) != 0;
}

void RunMatmul(Context& context, const ggml_tensor& op) {
  const ggml_tensor& weight = *op.src[0];
  const ggml_tensor& x = *op.src[1];
  if (IsSingleMatmul(op))
    return context.Linear(*MatmulWeights(context, op), AllRows(x), AllRows(op));
  for (int64_t i3 = 0; i3 < x.ne[3]; ++i3) {
    for (int64_t i2 = 0; i2 < x.ne[2]; ++i2) {
      // ggml's broadcast: each matrix of the weight serves several consecutive matrices of x.
      const int64_t index =
          i3 / (x.ne[3] / weight.ne[3]) * weight.ne[2] + i2 / (x.ne[2] / weight.ne[2]);
      context.Linear(*MatmulWeights(context, op, index), MatrixAt(x, i2, i3), MatrixAt(op, i2, i3));
    }
  }
}

// ggml requires a GLU's operands to have evenly spaced rows.
void RunGlu(Context& context, const ggml_tensor& op) {
  sluice_matrix gate = AllRows(*op.src[0]);
  sluice_matrix up = op.src[1] != nullptr ? AllRows(*op.src[1]) : gate;
  if (op.src[1] == nullptr) {  // gate and up are the two halves of each row
    gate.cols = up.cols = op.ne[0];
    const bool swapped = ggml_get_op_params_i32(&op, 1) != 0;
    (swapped ? gate : up).data = RowAt(*op.src[0], 0) + op.ne[0];
  }
  context.Gate(*ActivationOf(op), gate, up, AllRows(op));
}

// Whether an eval callback may read the inputs of this node. With a callback set, ggml's scheduler
// passes views of its graph that each end at a node that the callback asked for. Such a view has a
// size and a uid of 0; the scheduler's own splits have a uid, and a whole graph has a size.
bool MayBeObserved(const ggml_cgraph& graph, int index) {
  return graph.size == 0 && graph.uid == 0 && index == graph.n_nodes - 1;
}

constexpr int kFfnNodes = 4;  // gate and up in either order, GLU, down

// Runs the nodes from `first` as one sluice_ffn, if they form a gated FFN. That call never writes
// the results of gate, up and the GLU, so nothing else may read those.
bool TryFusedFfn(Context& context, const ggml_cgraph& graph, int first) {
  const int last = first + kFfnNodes - 1;
  if (last >= graph.n_nodes) return false;
  ggml_tensor* const* node = graph.nodes + first;
  const ggml_tensor& glu = *node[2];
  const ggml_tensor& down = *node[3];
  if (glu.op != GGML_OP_GLU || !IsSingleMatmul(down) || down.src[1] != &glu ||
      !NeedsCompute(down)) {
    return false;
  }
  const ggml_tensor* gate = glu.src[0];
  const ggml_tensor* up = glu.src[1];
  if ((gate != node[0] || up != node[1]) && (gate != node[1] || up != node[0])) return false;
  if (!IsSingleMatmul(*gate) || !IsSingleMatmul(*up) || gate->src[1] != up->src[1]) return false;
  for (int i = first; i < last; ++i) {
    if (!ggml_node_has_n_uses(&graph, i, 1)) return false;
  }
  if (MayBeObserved(graph, last)) {
    Report::Get().Decline(down, "an eval callback may read its input, so its FFN is not fused");
    return false;
  }
  context.Ffn(*ActivationOf(glu), &*MatmulWeights(context, *gate), *MatmulWeights(context, *up),
              *MatmulWeights(context, down), AllRows(*up->src[1]), AllRows(down));
  return true;
}

}  // namespace

Context& Contexts::WithThreads(int threads) {
  constexpr int kMostThreads = 1024;  // that a context accepts
  // ggml's CPU backend reads 0 or less in the same way.
  threads = threads > 0 ? std::min(threads, kMostThreads) : GGML_DEFAULT_N_THREADS;
  return contexts_.try_emplace(threads, CpuBackend(), threads).first->second;
}

// For each expert: gathers its tokens, multiplies them at once, and scatters the results.
void Runner::RunMatmulId(Context& context, const ggml_tensor& op) {
  const ggml_tensor& experts = *op.src[0];
  const ggml_tensor& x = *op.src[1];
  const ggml_tensor& choices = *op.src[2];
  routes_.clear();
  for (int64_t token = 0; token < choices.ne[1]; ++token) {
    for (int64_t choice = 0; choice < choices.ne[0]; ++choice) {
      int32_t expert;
      std::memcpy(&expert,
                  static_cast<char*>(choices.data) + token * choices.nb[1] + choice * choices.nb[0],
                  sizeof(expert));
      if (expert == -1) {  // ggml's way to skip one
        std::fill_n(RowAt(op, choice, token), op.ne[0], 0.0f);
        continue;
      }
      if (expert < 0 || expert >= experts.ne[2]) {
        throw std::out_of_range(experts.name + (" has no expert " + std::to_string(expert)));
      }
      routes_.push_back({expert, token, choice});
    }
  }
  std::sort(routes_.begin(), routes_.end(), [](Route a, Route b) { return a.expert < b.expert; });

  const int64_t inputs = x.ne[0];
  const int64_t outputs = op.ne[0];
  for (auto first = routes_.begin(), last = first; first != routes_.end(); first = last) {
    last = std::find_if(first, routes_.end(),
                        [&](Route route) { return route.expert != first->expert; });
    const int64_t rows = last - first;
    gathered_.resize(std::max<size_t>(gathered_.size(), rows * inputs));
    results_.resize(std::max<size_t>(results_.size(), rows * outputs));
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(RowAt(x, first[i].choice % x.ne[1], first[i].token), inputs,
                  gathered_.data() + i * inputs);
    }
    context.Linear(*MatmulWeights(context, op, first->expert), View(gathered_.data(), rows, inputs),
                   View(results_.data(), rows, outputs));
    for (int64_t i = 0; i < rows; ++i) {
      std::copy_n(results_.data() + i * outputs, outputs,
                  RowAt(op, first[i].choice, first[i].token));
    }
  }
}

void Runner::Run(const ggml_cgraph& graph) {
  Context& context = contexts_.WithThreads(threads_);
  Report& report = Report::Get();
  for (int i = 0; i < graph.n_nodes; ++i) {
    const ggml_tensor& op = *graph.nodes[i];
    if (IsView(op) || !NeedsCompute(op)) continue;
    if (op.op == GGML_OP_FLASH_ATTN_EXT) {
      RunAttention(context, op);
      continue;
    }
    if (TryFusedFfn(context, graph, i)) {
      i += kFfnNodes - 1;
      report.operations += kFfnNodes - 1;
      ++report.fused;
    } else if (op.op == GGML_OP_MUL_MAT) {
      RunMatmul(context, op);
    } else if (op.op == GGML_OP_MUL_MAT_ID) {
      RunMatmulId(context, op);
    } else if (op.op == GGML_OP_GLU && ActivationOf(op)) {
      RunGlu(context, op);
    } else {
      throw std::invalid_argument(std::string("cannot run ") + ggml_op_desc(&op));
    }
    ++report.operations;
  }
}

}  // namespace sluice::ggml
