// The operations that only move values: copies, and rows that are picked or placed by index.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "backend/dtype.h"
#include "integrations/ggml/host/binding.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/run/attention.h"
#include "integrations/ggml/steps/spans.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

// Shorter rows are moved by the loops here, which have less to do for each.
constexpr int64_t kLongRow = 32;

void Move(const float* from, int64_t count, float* to) {
  std::memmove(to, from, count * sizeof(float));
}

// A CPY's result is a view of its second source. It may have another shape than the first.
bool AcceptsCopy(const Tensor& node) {
  return MapsFloatRows(node) && (ggml_is_contiguous(&node) || SameShape(node, *node.src[0]));
}

int RecordCopy(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  const Strided in(*node.src[0]);
  const Strided out = SameShape(node, *node.src[0]) ? Strided(node) : in.DenseAt(node.data);
  RecordMove(recorder, in, out);
  return 1;
}

// A CPY of a list of floats to integers, which llama.cpp numbers its snapshots with.
bool AcceptsCast(const Tensor& node) {
  return HasFloatRows(*node.src[0]) && RowCount(node) == 1 && ggml_is_contiguous(&node) &&
         SameShape(node, *node.src[0]);
}

int RecordCast(Recorder& recorder, const Site& site) {
  const float* from = RowAt(*site.node().src[0], 0);
  recorder.ForEach(
      site.node().ne[0], 1, [=, to = static_cast<int32_t*>(site.node().data)](int64_t i) {
        to[i] = std::abs(from[i]) < 0x1p31f ? static_cast<int32_t>(from[i]) : INT32_MIN;
      });
  return 1;
}

Tensor* ShrinkCast(TinyGraph& graph, const Tensor& real) {
  return graph.Like(real, {40}, {graph.Values(SLUICE_F32, {40})});
}

int RecordRepeat(Recorder& recorder, const Site& site) {
  const Strided out(site.node()), in(*site.node().src[0]);
  // A router's scales are one column, whose rows are copied together.
  if (out.ne[0] == 1 && out.ne[1] == in.ne[1] && out.nb[1] == 4 && in.nb[1] == 4) {
    recorder.ForEach(out.ne[2] * out.ne[3], out.ne[1], [=](int64_t i) {
      const RowIndex row = out.IndexOfRow(i * out.ne[1]);
      Move(in.RepeatedRow(row), out.ne[1], out.Row(row));
    });
    return 1;
  }
  ForEachRow(recorder, out, out.ne[0], [=](RowIndex row) {
    for (int64_t at = 0; at < out.ne[0]; at += in.ne[0]) {
      Move(in.RepeatedRow(row), in.ne[0], out.Row(row) + at);
    }
  });
  return 1;
}

Tensor* ShrinkRepeat(TinyGraph& graph, const Tensor& real) {
  return graph.Like(real, {10, 6, 2}, {graph.Values(SLUICE_F32, {5, 3})});
}

// Along the rows, the second source may be transposed, as the tokens of a convolution are.
bool AcceptsConcat(const Tensor& node) {
  return MapsFloatRows(node) && (node.op_params[0] == 0 || HasFloatRows(*node.src[1]));
}

int RecordConcat(Recorder& recorder, const Site& site) {
  if (RecordJoinedConvolution(recorder, site)) return 1;
  const Tensor& node = site.node();
  const Strided out(node), a(*node.src[0]), b(*node.src[1]);
  ForEachRow(recorder, out, out.ne[0], [=, dim = node.op_params[0]](RowIndex row) {
    float* to = out.Row(row);
    if (dim == 0) {
      if (a.ne[0] != 0) Move(a.Row(row), a.ne[0], to);
      const size_t step = b.nb[0] / sizeof(float);
      if (b.ne[0] != 0 && step == 1) return Move(b.Row(row), b.ne[0], to + a.ne[0]);
      for (int64_t i = 0; i < b.ne[0]; ++i) to[a.ne[0] + i] = b.Row(row)[i * step];
      return;
    }
    int64_t& index = dim == 1 ? row.i1 : dim == 2 ? row.i2 : row.i3;
    const bool second = index >= a.ne[dim];
    if (second) index -= a.ne[dim];
    Move((second ? b : a).Row(row), out.ne[0], to);
  });
  return 1;
}

Tensor* ShrinkConcat(TinyGraph& graph, const Tensor& real) {
  const auto shape = [&](int64_t length) {
    int64_t ne[] = {4, 3, 2, 2};
    ne[real.op_params[0]] = length;
    return Shape{ne[0], ne[1], ne[2], ne[3]};
  };
  return graph.Like(real, shape(5),
                    {graph.Values(SLUICE_F32, shape(2)), graph.Values(SLUICE_F32, shape(3))});
}

// Whether the library can move these rows of `table`, which has any of its dtypes.
bool SuitsLibrary(const Tensor& table, const Tensor& indices, const Tensor& floats) {
  return IsMatrix(table) && table.nb[0] == ggml_type_size(table.type) && table.ne[0] >= kLongRow &&
         IsMatrix(floats) && RowCount(indices) == 1;
}

sluice_matrix TableOf(const Tensor& t) {
  return View(t.data, t.ne[1], t.ne[0], static_cast<int64_t>(t.nb[1]), t.type);
}

int64_t IndexAt(const Strided& indices, bool wide, int64_t i0, int64_t i1 = 0, int64_t i2 = 0) {
  return wide ? indices.At<int64_t>(i0, i1, i2) : indices.At<int32_t>(i0, i1, i2);
}

const int32_t* DenseIndices(Recorder& recorder, const Tensor& given) {
  return CopyIndicesTo(recorder.Transient<int32_t>(Transients::kIndices, given.ne[0]), recorder,
                       given);
}

bool AcceptsGetRows(const Tensor& node) {
  const Tensor &table = *node.src[0], &indices = *node.src[1];
  return HasFloatRows(node) && indices.type == kTypeI32 &&
         (HasFloatRows(table) || (HasFormat(table.type) && SuitsLibrary(table, indices, node)));
}

int RecordGetRows(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  if (node.src[0]->type != SLUICE_F32) {
    recorder.context.Gather(TableOf(*node.src[0]), DenseIndices(recorder, *node.src[1]),
                            TableOf(node));
    return 1;
  }
  if (DeferGatherOfStates(recorder, site)) return 1;
  const Strided out(node), table(*node.src[0]), indices(*node.src[1]);
  ForEachSpan(recorder, out,
              [=, bad = recorder.bad_index()](RowIndex row, int64_t first, int64_t end) {
                const int32_t index = indices.At<int32_t>(row.i1, row.i2, row.i3);
                if (index < 0 || index >= table.ne[1]) return bad->store(true);
                Move(table.Row(index, row.i2, row.i3) + first, end - first, out.Row(row) + first);
              });
  return 1;
}

Tensor* ShrinkGetRows(TinyGraph& graph, const Tensor& real) {
  const int64_t batch = real.src[0]->type == SLUICE_F32 ? 2 : 1;
  return graph.Like(
      real, {256, 3, batch},
      {graph.Values(real.src[0]->type, {256, 5, batch}), graph.Indices({3, batch}, 5)});
}

// A cache that the library cannot write is written by ggml's own quantiser, in Sluice's region.
// Null if it has none.
using Quantizer = void(const float* from, void* to, int64_t count);
Quantizer* QuantizerOf(sluice_dtype type) {
  const std::string name = ggml_type_name(type);
  return reinterpret_cast<Quantizer*>(FindOptional("quantize_row_" + name + "_ref"));
}

// The node is a view of the table. A transposed cache of values has rows of one, and stays on ggml.
bool AcceptsSetRows(const Tensor& node) {
  const Tensor &values = *node.src[0], &indices = *node.src[1];
  if (!HasFloatRows(values) || (indices.type != kTypeI32 && indices.type != kTypeI64)) return false;
  if (node.type == SLUICE_F32) return HasFloatRows(node) && node.ne[0] > 1;
  return IsCacheDtype(node.type) && SuitsLibrary(node, indices, values) &&
         (IsWritable(node.type) || QuantizerOf(node.type) != nullptr);
}

int RecordSetRows(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  if (node.type != SLUICE_F32 && IsWritable(node.type)) {
    recorder.context.Scatter(TableOf(*node.src[0]), DenseIndices(recorder, *node.src[1]),
                             TableOf(node));
    return 1;
  }
  const Strided table(node), in(*node.src[0]), indices(*node.src[1]);
  const bool wide = node.src[1]->type != kTypeI32;
  const auto target = [=, bad = recorder.bad_index()](RowIndex row) -> float* {
    const int64_t index =
        IndexAt(indices, wide, row.i1, row.i2 % indices.ne[1], row.i3 % indices.ne[2]);
    if (index >= 0 && index < table.ne[1]) return table.Row(index, row.i2, row.i3);
    bad->store(true);
    return nullptr;
  };
  if (node.type != SLUICE_F32) {
    constexpr int64_t kCostOfAValue = 16;  // in values that are only moved
    ForEachRow(recorder, in, kCostOfAValue * in.ne[0],
               [=, quantize = QuantizerOf(node.type)](RowIndex row) {
                 if (float* to = target(row)) quantize(in.Row(row), to, in.ne[0]);
               });
    return 1;
  }
  ForEachSpan(recorder, in, [=](RowIndex row, int64_t first, int64_t end) {
    if (float* to = target(row)) Move(in.Row(row) + first, end - first, to + first);
  });
  return 1;
}

Tensor* ShrinkSetRows(TinyGraph& graph, const Tensor& real) {
  const int64_t batch = real.type == SLUICE_F32 ? 2 : 1;
  Tensor* values = graph.Values(SLUICE_F32, {64, 3, batch});
  return graph.Like(real, {64, 5, batch},
                    {values, graph.Indices({3, batch}, 5, real.src[1]->type)});
}

}  // namespace

const int32_t* CopyIndicesTo(int32_t* dense, Recorder& recorder, const Tensor& given) {
  recorder.ForEach(
      1, given.ne[0], [=, from = Strided(given), wide = given.type != kTypeI32](int64_t) {
        for (int64_t i = 0; i < from.ne[0]; ++i) {
          const int64_t index = IndexAt(from, wide, i);
          dense[i] = index >= 0 && index < INT32_MAX ? static_cast<int32_t>(index) : INT32_MAX;
        }
      });
  return dense;
}

const StepKind kCastStep = {2, 0, 0, AcceptsCast, RecordCast, ShrinkCast};

const StepKind* KindOfMove(Op op) {
  static constexpr StepKind kCopy = {2, 0, 0, AcceptsCopy, RecordCopy, ShrinkMap};
  static constexpr StepKind kRepeat = {1, 0, 0, MapsFloatRows, RecordRepeat, ShrinkRepeat};
  static constexpr StepKind kConcat = {2, 1, 1, AcceptsConcat, RecordConcat, ShrinkConcat};
  static constexpr StepKind kGetRows = {2, 0, 0, AcceptsGetRows, RecordGetRows, ShrinkGetRows};
  static constexpr StepKind kSetRows = {3, 0, 0, AcceptsSetRows, RecordSetRows, ShrinkSetRows};
  switch (op) {
    case Op::kCont:
    case Op::kCpy:
    case Op::kDup:
      return &kCopy;
    case Op::kRepeat:
      return &kRepeat;
    case Op::kConcat:
      return &kConcat;
    case Op::kGetRows:
      return &kGetRows;
    case Op::kSetRows:
      return &kSetRows;
    default:
      return nullptr;
  }
}

}  // namespace sluice::ggml
