// Elementwise arithmetic, with ggml's broadcasting. It is bound by memory, so plain loops serve.

#include <cmath>
#include <functional>
#include <string_view>

#include "integrations/ggml/steps/spans.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

bool AcceptsBinary(const Tensor& node) { return MapsFloatRows(node) && HasFloatRows(*node.src[1]); }

template <class Operation>
int RecordBinary(Recorder& recorder, const Site& site) {
  if (const int covered = RecordResidualNorm(recorder, site)) return covered;
  const Strided out(site.node()), a(*site.node().src[0]), b(*site.node().src[1]);
  ForEachSpan(recorder, out, [=](RowIndex row, int64_t first, int64_t end) {
    const float *x = a.Row(row), *y = b.RepeatedRow(row);
    float* to = out.Row(row);
    if (b.ne[0] == 1) {
      const float only = *y;
      for (int64_t i = first; i < end; ++i) to[i] = Operation()(x[i], only);
      return;
    }
    for (int64_t at = first, from = first % b.ne[0]; at < end; from = 0) {
      const int64_t count = std::min(end - at, b.ne[0] - from);
      for (int64_t i = 0; i < count; ++i) to[at + i] = Operation()(x[at + i], y[from + i]);
      at += count;
    }
  });
  return 1;
}

Tensor* ShrinkBinary(TinyGraph& graph, const Tensor& real) {
  const Shape shape{40, 4, 2};
  return graph.Like(real, shape,
                    {graph.Values(SLUICE_F32, shape), graph.Values(SLUICE_F32, {20, 2, 2})});
}

template <class Operation>
constexpr StepKind kBinary = {2, 0, 0, AcceptsBinary, RecordBinary<Operation>, ShrinkBinary};

// Adds the bias of each slot's expert.
int RecordAddId(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  const Strided out(node), a(*node.src[0]), biases(*node.src[1]), choices(*node.src[2]);
  ForEachSpan(recorder, out,
              [=, bad = recorder.bad_index()](RowIndex row, int64_t first, int64_t end) {
                const int32_t expert = choices.At<int32_t>(row.i1, row.i2);
                if (expert < -1 || expert >= biases.ne[1]) return bad->store(true);
                const float* x = a.Row(row);
                float* to = out.Row(row);
                if (expert == -1)
                  return static_cast<void>(std::memmove(to + first, x + first, (end - first) * 4));
                const float* bias = biases.Row(expert);
                for (int64_t i = first; i < end; ++i) to[i] = x[i] + bias[i];
              });
  return 1;
}

Tensor* ShrinkAddId(TinyGraph& graph, const Tensor& real) {
  const Shape shape{40, 2, 3};
  return graph.Like(real, shape,
                    {graph.Values(SLUICE_F32, shape), graph.Values(SLUICE_F32, {40, 5}),
                     graph.Indices({2, 3}, 5)});
}

// Function(x, the first parameter, the second) of each value.
template <float (*kFunction)(float, float, float)>
int RecordMap(Recorder& recorder, const Site& site) {
  const Strided out(site.node()), in(*site.node().src[0]);
  const float a = FloatParameter(site.node(), 0), b = FloatParameter(site.node(), 1);
  ForEachSpan(recorder, out, [=](RowIndex row, int64_t first, int64_t end) {
    const float* x = in.Row(row);
    float* to = out.Row(row);
    const float p = a, q = b;  // which a store to `to` cannot change
    for (int64_t i = first; i < end; ++i) to[i] = kFunction(x[i], p, q);
  });
  return 1;
}

float Scale(float x, float factor, float bias) { return x * factor + bias; }
float Square(float x, float /*none*/, float /*none*/) { return x * x; }
float Fill(float /*x*/, float value, float /*none*/) { return value; }
// NaN becomes `most`, as in ggml.
float Clamp(float x, float least, float most) { return std::max(least, x < most ? x : most); }

template <float (*kFunction)(float, float, float), size_t kParameters>
constexpr StepKind kMap = {1, kParameters, 0, MapsFloatRows, RecordMap<kFunction>, ShrinkMap};

// These make the gates of recurrent layers.
float Negate(float x, float /*none*/, float /*none*/) { return -x; }
float Exp(float x, float /*none*/, float /*none*/) { return std::exp(x); }
float Softplus(float x, float /*none*/, float /*none*/) {
  return x > 20 ? x : std::log(1 + std::exp(x));  // as ggml has it
}

template <float (*kFunction)(float, float, float)>
constexpr StepKind kUnary = {1, 1, 1, MapsFloatRows, RecordMap<kFunction>, ShrinkMap};

int RecordRange(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  recorder.ForEach(
      node.ne[0], 1,
      [to = RowAt(node, 0), start = FloatParameter(node, 0), step = FloatParameter(node, 2)](
          int64_t i) { to[i] = start + step * static_cast<float>(i); });
  return 1;
}

Tensor* ShrinkRange(TinyGraph& graph, const Tensor& real) {
  Tensor* node = graph.Like(real, {6}, {});
  const float start_stop_step[] = {1, 4, 0.5f};
  std::memcpy(node->op_params, start_stop_step, sizeof(start_stop_step));
  return node;
}

}  // namespace

const StepKind* KindOfPlainUnary(const Tensor& unary) {
  const std::string_view name = ggml_op_desc(&unary);
  if (name == "NEG") return &kUnary<Negate>;
  if (name == "EXP") return &kUnary<Exp>;
  return name == "SOFTPLUS" ? &kUnary<Softplus> : nullptr;
}

const StepKind* KindOfArithmetic(Op op) {
  static constexpr StepKind kRange = {0, 3, 0, HasFloatRows, RecordRange, ShrinkRange};
  static constexpr StepKind kAddId = {3, 0, 0, AcceptsBinary, RecordAddId, ShrinkAddId};
  switch (op) {
    case Op::kAdd:
      return &kBinary<std::plus<>>;
    case Op::kSub:
      return &kBinary<std::minus<>>;
    case Op::kMul:
      return &kBinary<std::multiplies<>>;
    case Op::kDiv:
      return &kBinary<std::divides<>>;
    case Op::kAddId:
      return &kAddId;
    case Op::kArange:
      return &kRange;
    case Op::kScale:
      return &kMap<Scale, 2>;
    case Op::kSqr:
      return &kMap<Square, 0>;
    case Op::kFill:
      return &kMap<Fill, 1>;
    case Op::kClamp:
      return &kMap<Clamp, 2>;
    default:
      return nullptr;
  }
}

}  // namespace sluice::ggml
