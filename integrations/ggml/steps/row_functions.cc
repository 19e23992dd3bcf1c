// Norms, activations and gates, and what a router does to a row: softmax, sorting and summing.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/steps/spans.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

bool IsEven(const Tensor& t) { return HasFloatRows(t) && UniformRowStride(t) != 0; }
bool MapsEvenRows(const Tensor& node) { return IsEven(node) && IsEven(*node.src[0]); }

bool IsNorm(const Tensor& node) { return OpOf(node) == Op::kRmsNorm || OpOf(node) == Op::kNorm; }

// Heads that are views of one merged projection take a call each.
bool AcceptsNorm(const Tensor& node) {
  constexpr int64_t kMostCalls = 256;
  return MapsFloatRows(node) &&
         (MapsEvenRows(node) || std::min(node.ne[1], node.ne[2]) * node.ne[3] <= kMostCalls);
}

void RecordNormOf(Recorder& recorder, const Tensor& norm, const sluice_matrix& x,
                  const sluice_matrix& out, NormOptions options = {}) {
  options.epsilon = FloatParameter(norm, 0);
  Context& context = recorder.context;
  OpOf(norm) == Op::kNorm ? context.LayerNorm(x, out, options) : context.RmsNorm(x, out, options);
}

// If the node after `last` applies `op` to it and to a vector, takes that node. Returns the vector.
const float* TakeVector(const Site& site, int& last, Op op) {
  const Tensor* node = site.Follower(last, op);
  if (node == nullptr || !IsEven(*node) || node->src[1]->ne[0] != node->ne[0] ||
      RowCount(*node->src[1]) != 1 || &StorageOf(*node->src[1]) == &StorageOf(*node->src[0])) {
    return nullptr;
  }
  ++last;
  return RowAt(*node->src[1], 0);
}

// Records the norm at `index` with the weight and bias after it. Returns the last node that it
// covered, or -1 if the library refuses: ggml may have put that node's result partly over x.
int TryFusedNorm(Recorder& recorder, const Site& site, int index, const Tensor& x,
                 NormOptions options) {
  int last = index;
  options.weight = TakeVector(site, last, Op::kMul);
  options.bias = TakeVector(site, last, Op::kAdd);
  try {
    RecordNormOf(recorder, *site.graph.nodes[index], AllRows(x), AllRows(*site.graph.nodes[last]),
                 options);
  } catch (const Error&) {
    return -1;
  }
  return last;
}

int RecordNorm(Recorder& recorder, const Site& site) {
  const Tensor &node = site.node(), &x = *node.src[0];
  if (MapsEvenRows(node)) {
    const int last = TryFusedNorm(recorder, site, site.index, x, {});
    if (last < 0) RecordNormOf(recorder, node, AllRows(x), AllRows(node));
    return std::max(last + 1 - site.index, 1);
  }
  const int along = node.ne[1] < node.ne[2] ? 2 : 1;  // the dimension that is each call's rows
  for (int64_t i3 = 0; i3 < node.ne[3]; ++i3) {
    for (int64_t i = 0; i < node.ne[3 - along]; ++i) {
      const auto rows = [&](const Tensor& t) {
        return View(along == 1 ? RowAt(t, 0, i, i3) : RowAt(t, i, 0, i3), t.ne[along], t.ne[0],
                    t.ne[along] > 1 ? static_cast<int64_t>(t.nb[along]) : 0);
      };
      RecordNormOf(recorder, node, rows(x), rows(node));
    }
  }
  return 1;
}

bool AcceptsUnary(const Tensor& node) { return MapsEvenRows(node) && GatingOfUnary(node); }

int RecordUnary(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  recorder.context.Activate(GatingOfUnary(node)->activation, AllRows(*node.src[0]), AllRows(node));
  return 1;
}

bool AcceptsGlu(const Tensor& node) {
  return MapsEvenRows(node) && (node.src[1] == nullptr || IsEven(*node.src[1])) &&
         GatingOfGlu(node);
}

int RecordGlu(Recorder& recorder, const Site& site) {
  RunGlu(recorder.context, site.node());
  ++recorder.counts.operations;
  return 1;
}

Tensor* ShrinkGlu(TinyGraph& graph, const Tensor& real) {
  const auto input = [&] { return graph.Values(SLUICE_F32, {64, 3}); };
  return GluLike(graph, real, input(), real.src[1] != nullptr ? input() : nullptr);
}

// With a mask it is attention's, whose products are ggml's too.
bool AcceptsSoftmax(const Tensor& node) {
  return MapsEvenRows(node) && FloatParameter(node, 0) > 0;
}

int RecordSoftmax(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  SoftmaxOptions options;
  options.scale = FloatParameter(node, 0);
  recorder.context.Softmax(AllRows(*node.src[0]), AllRows(node), options);
  return 1;
}

int RecordSum(Recorder& recorder, const Site& site) {
  const Strided out(site.node()), in(*site.node().src[0]);
  ForEachRow(recorder, in, in.ne[0], [=](RowIndex row) {
    *out.Row(row) = static_cast<float>(std::accumulate(in.Row(row), in.Row(row) + in.ne[0], 0.0));
  });
  return 1;
}

Tensor* ShrinkSum(TinyGraph& graph, const Tensor& real) {
  return graph.Like(real, {1, 3, 2}, {graph.Values(SLUICE_F32, {40, 3, 2})});
}

bool AcceptsSort(const Tensor& node) {
  return HasFloatRows(*node.src[0]) && node.type == kTypeI32 && ggml_is_contiguous(&node) &&
         (node.op_params[0] == 0 || node.op_params[0] == 1);
}

// How many of each row's indices are read. A router sorts all its experts, and views the first few.
int64_t SortedCount(const Site& site) {
  const Tensor& sort = site.node();
  if (site.index + 1 >= site.limit || !site.IsPrivate(sort)) return sort.ne[0];
  const Tensor& view = *site.graph.nodes[site.index + 1];
  const bool is_prefix = OpOf(view) == Op::kView && view.src[0] == &sort && view.view_offs == 0 &&
                         std::equal(view.ne + 1, view.ne + kDimensions, sort.ne + 1) &&
                         std::equal(view.nb, view.nb + kDimensions, sort.nb);
  return is_prefix ? std::min(view.ne[0], sort.ne[0]) : sort.ne[0];
}

// NaN comes last, and ties keep their order, so the indices are always distinct and valid.
int RecordSort(Recorder& recorder, const Site& site) {
  constexpr int64_t kValuesPerComparison = 8;
  const Strided out(site.node()), in(*site.node().src[0]);
  const float sign = site.node().op_params[0] == 0 ? 1 : -1;  // ascending, or descending
  ForEachRow(recorder, in, in.ne[0] * kValuesPerComparison,
             [=, count = SortedCount(site)](RowIndex row) {
               const float* x = in.Row(row);
               const auto key = [&](int32_t i) {
                 return std::isnan(x[i]) ? std::numeric_limits<float>::infinity() : sign * x[i];
               };
               const auto before = [&](int32_t a, int32_t b) {
                 return key(a) < key(b) || (key(a) == key(b) && a < b);
               };
               auto* indices = reinterpret_cast<int32_t*>(out.Row(row));
               std::iota(indices, indices + in.ne[0], 0);
               if (count == in.ne[0]) return std::sort(indices, indices + count, before);
               std::partial_sort(indices, indices + count, indices + in.ne[0], before);
             });
  return 1;
}

Tensor* ShrinkSort(TinyGraph& graph, const Tensor& real) {
  const Shape shape{7, 2};
  Tensor* x = graph.Values(SLUICE_F32, shape);
  for (int i = 0; i < 14; ++i) RowAt(*x, 0)[i] = static_cast<float>(i * 5 % 17);  // with no ties
  return graph.Like(real, shape, {x});
}

}  // namespace

int RecordResidualNorm(Recorder& recorder, const Site& site) {
  const Tensor& add = site.node();
  if (OpOf(add) != Op::kAdd || site.index + 1 >= site.limit) return 0;
  const Tensor& norm = *site.graph.nodes[site.index + 1];
  if (!IsNorm(norm) || norm.src[0] != &add || !NeedsCompute(norm) || !MapsEvenRows(norm) ||
      !MapsEvenRows(add) || !IsEven(*add.src[1]) || !SameShape(add, *add.src[1])) {
    return 0;
  }
  const sluice_matrix residual = AllRows(*add.src[1]), sum = AllRows(add);
  NormOptions options;
  options.residual = &residual;
  if (!site.IsPrivate(add)) options.sum = &sum;
  const int last = TryFusedNorm(recorder, site, site.index + 1, *add.src[0], options);
  return std::max(last + 1 - site.index, 0);
}

const StepKind* KindOfRowFunction(Op op) {
  static constexpr StepKind kNorm = {1, 1, 0, AcceptsNorm, RecordNorm, ShrinkMap};
  static constexpr StepKind kUnary = {1, 1, 1, AcceptsUnary, RecordUnary, ShrinkMap};
  static constexpr StepKind kGlu = {2, 4, 2, AcceptsGlu, RecordGlu, ShrinkGlu};
  static constexpr StepKind kSoftmax = {1, 1, 0, AcceptsSoftmax, RecordSoftmax, ShrinkMap};
  static constexpr StepKind kSum = {1, 0, 0, MapsFloatRows, RecordSum, ShrinkSum};
  static constexpr StepKind kSort = {1, 1, 1, AcceptsSort, RecordSort, ShrinkSort};
  switch (op) {
    case Op::kNorm:
    case Op::kRmsNorm:
      return &kNorm;
    case Op::kUnary:
      return &kUnary;
    case Op::kGlu:
      return &kGlu;
    case Op::kSoftMax:
      return &kSoftmax;
    case Op::kSumRows:
      return &kSum;
    case Op::kArgsort:
      return &kSort;
    default:
      return nullptr;
  }
}

}  // namespace sluice::ggml
