// SSM_CONV. Its input has each channel's state and tokens in a row, which llama.cpp makes with a
// transposing CONCAT. The library takes the tokens as they were before that:
//
//   states, tokens ─ CONCAT ─┬─ SSM_CONV ─ ADD ─ SILU
//                            └─ CPY, or SET_ROWS for snapshots ─ cache

#include <algorithm>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/steps/spans.h"
#include "integrations/ggml/steps/states.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

constexpr size_t kFloat = sizeof(float);

sluice_matrix TapsOf(const Tensor& conv) { return AllRows(*conv.src[1]); }

bool AcceptsConvolution(const Tensor& node) {
  const Tensor& taps = *node.src[1];
  return MapsFloatRows(node) && ggml_is_contiguous(&node) && node.ne[3] == 1 &&
         HasFloatRows(taps) && ggml_is_contiguous(&taps) && taps.ne[0] > 1;
}

// On its own, the node has its input taken apart again.
int RecordConvolution(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  const Strided in(*node.src[0]);
  const int64_t channels = node.ne[0], tokens = node.ne[1], sequences = node.ne[2];
  const int64_t history = node.src[1]->ne[0] - 1, state = channels * history;
  auto* states = recorder.Transient<float>(Transients::kWeights, sequences * state);
  auto* x = recorder.Transient<float>(Transients::kRows, sequences * tokens * channels);
  ForEachRow(recorder, in, in.ne[0], [=](RowIndex row) {
    const float* from = in.Row(row);
    std::copy_n(from, history, states + row.i2 * state + row.i1 * history);
    for (int64_t t = 0; t < tokens; ++t) {
      x[(row.i2 * tokens + t) * channels + row.i1] = from[history + t];
    }
  });
  const sluice_matrix pool = View(states, sequences, state);
  sluice_states each = {};
  each.pool = &pool;
  each.sequences = static_cast<int32_t>(sequences);
  recorder.context.CausalConv(each, TapsOf(node), View(x, sequences * tokens, channels),
                              AllRows(node));
  return 1;
}

Tensor* ShrinkConvolution(TinyGraph& graph, const Tensor& real) {
  return graph.Like(real, {10, 3, 2},
                    {graph.Values(SLUICE_F32, {6, 10, 2}), graph.Values(SLUICE_F32, {4, 10})});
}

// Whether these are count - 1, ..., 1, 0, made as llama.cpp makes them.
bool CountsDown(const Tensor& indices) {
  const Tensor& cast = StorageOf(indices);
  if (OpOf(cast) != Op::kCpy || cast.type != kTypeI32 || RowCount(indices) != 1 ||
      indices.view_offs != (cast.ne[0] - indices.ne[0]) * sizeof(int32_t)) {
    return false;
  }
  const Tensor& scale = *cast.src[0];
  if (OpOf(scale) != Op::kScale || OpOf(*scale.src[0]) != Op::kArange) return false;
  return FloatParameter(*scale.src[0], 0) == 0 && FloatParameter(*scale.src[0], 2) == 1 &&
         FloatParameter(scale, 0) == -1 &&
         FloatParameter(scale, 1) == static_cast<float>(cast.ne[0] - 1);
}

// If `node` writes the last windows of `joined` to a cache, and nothing else.
std::optional<Store> MatchStore(const Tensor& node, const Tensor& joined) {
  const Tensor& from = *node.src[0];
  const int64_t history = joined.src[0]->ne[0], tokens = joined.src[1]->ne[0];
  if (from.view_src != &joined || from.ne[0] != history || !HasFloatRows(from) ||
      !HasFloatRows(node) || !IsWholeWeight(StorageOf(node))) {
    return std::nullopt;
  }
  const auto has_channels_from = [&](int dim) {
    return from.ne[dim] == joined.ne[1] && from.ne[dim + 1] == joined.ne[2] &&
           from.nb[dim] == joined.nb[1] && from.nb[dim + 1] == joined.nb[2];
  };
  if (OpOf(node) == Op::kCpy && has_channels_from(1) && from.view_offs == tokens * kFloat &&
      node.ne[0] == history * joined.ne[1] && node.ne[1] == joined.ne[2] && IsMatrix(node)) {
    return Store{&node, node.data, node.nb[1], 0, 1};
  }
  const int64_t windows = from.ne[1];
  if (OpOf(node) == Op::kSetRows && has_channels_from(2) && from.nb[1] == kFloat &&
      windows <= std::min(tokens, node.ne[1]) &&
      from.view_offs == (tokens - windows + 1) * kFloat && CountsDown(*node.src[1]) &&
      node.nb[2] == history * kFloat && node.nb[3] != 0 && node.nb[1] % node.nb[3] == 0) {
    return Store{&node, node.data, node.nb[3], node.nb[1], windows};
  }
  return std::nullopt;
}

const Tensor* DenseFollower(const Site& site, int last, Op op) {
  const Tensor* node = site.Follower(last, op);
  return node != nullptr && ggml_is_contiguous(node) ? node : nullptr;
}

// Takes the bias and SiLU after the node at `last`, and moves that on.
sluice_conv_options TakeEpilogue(const Site& site, int& last) {
  auto options = Defaults<sluice_conv_options>();
  if (const Tensor* add = DenseFollower(site, last, Op::kAdd)) {
    const Tensor& bias = *add->src[1];
    if (!IsWholeWeight(StorageOf(bias)) || bias.ne[0] != add->ne[0] || RowCount(bias) != 1) {
      return options;
    }
    options.bias = RowAt(bias, 0);
    ++last;
  }
  const Tensor* unary = DenseFollower(site, last, Op::kUnary);
  const std::optional<Gating> gating = unary != nullptr ? GatingOfUnary(*unary) : std::nullopt;
  if (gating && gating->activation == SLUICE_SILU) {
    options.silu = 1;
    ++last;
  }
  return options;
}

}  // namespace

bool RecordJoinedConvolution(Recorder& recorder, const Site& site) {
  const Tensor &joined = site.node(), &state = *joined.src[0], &x = *joined.src[1];
  const int64_t history = state.ne[0], tokens = x.ne[0], channels = x.ne[1], sequences = x.ne[2];
  if (joined.op_params[0] != 0 || x.ne[3] != 1 || !ggml_is_contiguous(&joined) ||
      !HasFloatRows(state) || state.nb[1] != history * kFloat || x.nb[1] != kFloat ||
      (tokens > 1 && sequences > 1 && x.nb[2] != tokens * x.nb[0])) {
    return false;
  }
  const auto readers = ReadersOf(site);
  if (!readers || readers->size() != 2) return false;
  const int first = (*readers)[0], second = (*readers)[1];
  const bool stores_first = OpOf(*site.graph.nodes[second]) == Op::kSsmConv;
  const int store_at = stores_first ? first : second, conv_at = stores_first ? second : first;
  const Tensor& conv = *site.graph.nodes[conv_at];
  if (OpOf(conv) != Op::kSsmConv || conv.src[0] != &joined || conv.src[1]->ne[0] != history + 1 ||
      !IsWholeWeight(StorageOf(*conv.src[1]))) {
    return false;
  }
  const std::optional<Store> store = MatchStore(*site.graph.nodes[store_at], joined);
  if (!store || !IsUntouched(site, store_at, *store->node)) return false;

  // The result's own memory may still be in other use, so it waits in that of the CONCAT.
  int last = conv_at;
  sluice_conv_options options = TakeEpilogue(site, last);
  if (Overlap(*site.graph.nodes[last], joined)) {
    last = conv_at;
    options = Defaults<sluice_conv_options>();
  }
  const int64_t x_stride =
      tokens * sequences == 1 ? 0 : static_cast<int64_t>(x.nb[tokens > 1 ? 0 : 2]);
  const sluice_matrix table =
      View(RowAt(state, 0), sequences, history * channels, static_cast<int64_t>(state.nb[2]));
  recorder.context.CausalConv(States(recorder, table, nullptr, sequences, *store).get(),
                              TapsOf(conv),
                              View(RowAt(x, 0), tokens * sequences, channels, x_stride),
                              View(RowAt(joined, 0), tokens * sequences, channels), options);
  recorder.instead[store->node] = [] {};
  for (int i = conv_at + 1; i <= last; ++i) recorder.instead[site.graph.nodes[i]] = [] {};
  const Strided out(*site.graph.nodes[last]);
  recorder.instead[&conv] = [&recorder, out, in = out.DenseAt(joined.data)] {
    RecordMove(recorder, in, out);
  };
  return true;
}

const StepKind kConvolutionStep = {
    2, 0, 0, AcceptsConvolution, RecordConvolution, ShrinkConvolution};

}  // namespace sluice::ggml
