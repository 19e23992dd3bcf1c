// GATED_DELTA_NET and SSM_SCAN. Each one's result is its outputs, and then its snapshots.

#include <algorithm>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/run/rows.h"
#include "integrations/ggml/steps/states.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

enum DeltaSource : uint8_t { kQuery, kKey, kValue, kGate, kBeta, kState, kDeltaSources };
enum ScanSource : uint8_t { kPool, kX, kDt, kA, kB, kC, kRows, kScanSources };

bool IsDense(const Tensor& t) { return t.type == SLUICE_F32 && ggml_is_contiguous(&t); }

// Whether [size, heads, tokens, sequences] is one list of tokens, as long as that of `values`.
bool IsTokenList(const Tensor& t, const Tensor& values) {
  return HasFloatRows(t) && t.ne[2] == values.ne[2] && t.ne[3] == values.ne[3] &&
         (t.ne[2] == 1 || t.ne[3] == 1 || t.nb[3] == t.ne[2] * t.nb[2]);
}

sluice_heads TokenList(const Tensor& t) {
  return {t.data,
          t.ne[2] * t.ne[3],
          t.ne[1],
          t.ne[0],
          static_cast<int64_t>(t.nb[t.ne[2] > 1 ? 2 : 3]),
          static_cast<int64_t>(t.nb[1]),
          SLUICE_F32,
          SLUICE_HOST};
}

// The sizes of either node.
struct Sizes {
  explicit Sizes(const Tensor& node)
      : is_scan(OpOf(node) == Op::kSsmScan),
        values(*node.src[is_scan ? int{kX} : int{kValue}]),
        state(values.ne[0] * values.ne[1] * node.src[is_scan ? int{kB} : int{kKey}]->ne[0]),
        sequences(values.ne[3]),
        slots(std::max(node.op_params[0], 1)) {}

  int64_t written() const { return std::min(slots, values.ne[2]); }
  bool Fit(const Tensor& node) const {
    return IsDense(node) && CountOf(node) == CountOf(values) + slots * sequences * state;
  }

  bool is_scan;
  const Tensor& values;
  int64_t state;
  int64_t sequences;
  int64_t slots;
};

sluice_heads Outputs(const Tensor& node, const Sizes& sizes) {
  sluice_heads out = TokenList(sizes.values);
  out.data = node.data;
  out.token_bytes = out.head_bytes = 0;
  return out;
}

// The copy of all the snapshots to a cache, if nothing else reads them, and it can be made early.
std::optional<Store> FindStore(const Site& site, const Sizes& sizes) {
  const auto readers = ReadersOf(site);
  if (!readers) return std::nullopt;
  const size_t outputs = CountOf(sizes.values) * sizeof(float);
  std::optional<Store> store;
  for (const int i : *readers) {
    const Tensor& copy = *site.graph.nodes[i];
    const auto has_states = [&](const Tensor* t) {
      return t != nullptr && &StorageOf(*t) == &site.node() &&
             t->view_offs + ggml_nbytes(t) > outputs;
    };
    if (std::none_of(std::begin(copy.src), std::end(copy.src), has_states)) continue;
    const Tensor& from = *copy.src[0];
    if (store || OpOf(copy) != Op::kCpy || !has_states(&from) || from.view_offs != outputs ||
        !IsDense(from) || !HasFloatRows(copy) || !IsWholeWeight(StorageOf(copy)) ||
        copy.ne[0] != sizes.state || copy.ne[1] != sizes.sequences ||
        copy.ne[2] != sizes.written() || copy.ne[3] != 1 || copy.nb[1] == 0 ||
        copy.nb[2] % copy.nb[1] != 0 || !IsUntouched(site, i, copy)) {
      return std::nullopt;
    }
    store = Store{&copy, copy.data, copy.nb[1], copy.nb[2], sizes.written()};
  }
  return store;
}

// Where the site's snapshots go: to the cache, or else to the node's own result.
Store StoreOf(const Site& site, const Sizes& sizes) {
  const size_t row_bytes = sizes.state * sizeof(float);
  return FindStore(site, sizes)
      .value_or(Store{nullptr, RowAt(site.node(), 0) + CountOf(sizes.values), row_bytes,
                      sizes.sequences * row_bytes, sizes.written()});
}

sluice_matrix DenseRows(const Tensor& t, int64_t cols) {
  return View(RowAt(t, 0), CountOf(t) / cols, cols, cols * static_cast<int64_t>(sizeof(float)));
}

// A copy of its own, since ggml may reuse their memory before a deferred gather reads them.
const int32_t* KeepIndices(Recorder& recorder, const Tensor& rows) {
  return CopyIndicesTo(recorder.Keep(std::vector<int32_t>(rows.ne[0])), recorder, rows);
}

bool AcceptsDelta(const Tensor& node) {
  const Tensor* const* src = node.src;
  const Tensor &v = *src[kValue], &state = *src[kState];
  const auto is_list = [&](const Tensor* t) { return IsTokenList(*t, v); };
  return std::all_of(src, src + kState, is_list) && SameShape(*src[kQuery], *src[kKey]) &&
         IsDense(*src[kBeta]) && IsDense(state) && state.ne[0] == v.ne[0] &&
         state.ne[1] == v.ne[0] && state.ne[2] == v.ne[1] && state.ne[3] == v.ne[3] &&
         Sizes(node).Fit(node);
}

void RecordDeltaFrom(Recorder& recorder, const Site& site, const sluice_matrix& table,
                     const int32_t* sources) {
  const Tensor& node = site.node();
  const Sizes sizes(node);
  const Store store = StoreOf(site, sizes);
  auto options = Defaults<sluice_delta_options>();
  options.tiled = 1;
  recorder.context.DeltaRule(
      States(recorder, table, sources, sizes.sequences, store).get(), TokenList(*node.src[kQuery]),
      TokenList(*node.src[kKey]), TokenList(sizes.values), TokenList(*node.src[kGate]),
      DenseRows(*node.src[kBeta], sizes.values.ne[1]), Outputs(node, sizes), options);
  if (store.node != nullptr) recorder.instead[store.node] = [] {};
}

int RecordDelta(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  RecordDeltaFrom(recorder, site, DenseRows(*node.src[kState], Sizes(node).state), nullptr);
  return 1;
}

// A tiny node with at most two snapshots, and a result of that many floats with one.
Tensor* WithSlots(TinyGraph& graph, const Tensor& real, int64_t outputs, int64_t states,
                  std::initializer_list<Tensor*> sources) {
  const int32_t slots = std::min(real.op_params[0], 2);
  Tensor* node = graph.Like(real, {outputs + std::max(slots, 1) * states}, sources);
  node->op_params[0] = slots;
  return node;
}

constexpr int64_t kTinySize = 16, kTinyHeads = 4, kTinyKeyHeads = 2, kTinyTokens = 3,
                  kTinySequences = 2;

Tensor* TinyList(TinyGraph& graph, int64_t size, int64_t heads, float factor = 1) {
  Tensor* t = graph.Values(SLUICE_F32, {size, heads, kTinyTokens, kTinySequences});
  std::for_each_n(RowAt(*t, 0), CountOf(*t), [&](float& value) { value *= factor; });
  return t;
}

Tensor* ShrinkDelta(TinyGraph& graph, const Tensor& real) {
  return WithSlots(
      graph, real, kTinySize * kTinyHeads * kTinyTokens * kTinySequences,
      kTinySize * kTinySize * kTinyHeads * kTinySequences,
      {TinyList(graph, kTinySize, kTinyKeyHeads), TinyList(graph, kTinySize, kTinyKeyHeads, 0.25f),
       TinyList(graph, kTinySize, kTinyHeads),
       TinyList(graph, real.src[kGate]->ne[0] == 1 ? 1 : kTinySize, kTinyHeads, 0.25f),
       TinyList(graph, 1, kTinyHeads, 0.5f),
       graph.Values(SLUICE_F32, {kTinySize, kTinySize, kTinyHeads, kTinySequences})});
}

bool AcceptsScan(const Tensor& node) {
  const Tensor* const* src = node.src;
  const Tensor& x = *src[kX];
  return IsTokenList(x, x) && IsTokenList(*src[kB], x) && IsTokenList(*src[kC], x) &&
         IsDense(*src[kPool]) && IsDense(*src[kDt]) && IsDense(*src[kA]) &&
         src[kRows]->type == kTypeI32 && Sizes(node).Fit(node);
}

int RecordScan(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  const Tensor* const* src = node.src;
  const Sizes sizes(node);
  const Store store = StoreOf(site, sizes);
  const States states(recorder, DenseRows(*src[kPool], sizes.state),
                      KeepIndices(recorder, *src[kRows]), sizes.sequences, store);
  recorder.context.SelectiveScan(states.get(), TokenList(sizes.values),
                                 DenseRows(*src[kDt], sizes.values.ne[1]),
                                 DenseRows(*src[kA], src[kA]->ne[0]), TokenList(*src[kB]),
                                 TokenList(*src[kC]), Outputs(node, sizes));
  if (store.node != nullptr) recorder.instead[store.node] = [] {};
  return 1;
}

Tensor* ShrinkScan(TinyGraph& graph, const Tensor& real) {
  constexpr int64_t kValues = 3, kPoolRows = 3;
  Tensor* a = graph.Values(SLUICE_F32, {real.src[kA]->ne[0] == 1 ? 1 : kTinySize, kTinyHeads});
  std::for_each_n(RowAt(*a, 0), CountOf(*a), [](float& value) { value *= -value / 4; });
  return WithSlots(
      graph, real, kValues * kTinyHeads * kTinyTokens * kTinySequences,
      kTinySize * kValues * kTinyHeads * kTinySequences,
      {graph.Values(SLUICE_F32, {kTinySize, kValues, kTinyHeads, kPoolRows}),
       TinyList(graph, kValues, kTinyHeads),
       graph.Values(SLUICE_F32, {kTinyHeads, kTinyTokens, kTinySequences}), a,
       TinyList(graph, kTinySize, kTinyKeyHeads), TinyList(graph, kTinySize, kTinyKeyHeads),
       graph.Indices({kTinySequences}, kPoolRows)});
}

}  // namespace

bool DeferGatherOfStates(Recorder& recorder, const Site& site) {
  const Tensor &gather = site.node(), &table = *gather.src[0], &rows = *gather.src[1];
  if (!IsWholeWeight(StorageOf(table)) || !IsDense(table) || !IsMatrix(table) ||
      RowCount(rows) != 1) {
    return false;
  }
  const auto readers = ReadersOf(site);
  if (!readers || readers->size() != 1) return readers && readers->empty();
  const Site user{site.graph, readers->front(), site.limit};
  const Tensor& node = user.node();
  const auto is_gathered = [&](const Tensor* t) { return &StorageOf(*t) == &gather; };
  if (OpOf(node) != Op::kDeltaNet || std::any_of(node.src, node.src + kState, is_gathered) ||
      node.src[kState]->view_offs != 0 || Sizes(node).state != table.ne[0] ||
      !IsUntouched(site, user.index, table)) {
    return false;
  }
  const int32_t* sources = KeepIndices(recorder, rows);
  recorder.instead[&node] = [&recorder, &table, user, sources] {
    RecordDeltaFrom(recorder, user, DenseRows(table, table.ne[0]), sources);
  };
  return true;
}

// A vector of decays is another form, with a trial of its own.
const StepKind* KindOfRecurrence(const Tensor& node) {
  static constexpr StepKind kDelta = {kDeltaSources, 1, 1, AcceptsDelta, RecordDelta, ShrinkDelta};
  static constexpr StepKind kScan = {kScanSources, 1, 1, AcceptsScan, RecordScan, ShrinkScan};
  static constexpr StepKind kKda = kDelta, kMamba1 = kScan;
  if (OpOf(node) == Op::kDeltaNet) return node.src[kGate]->ne[0] == 1 ? &kDelta : &kKda;
  if (OpOf(node) != Op::kSsmScan || node.src[kRows] == nullptr) return nullptr;
  return node.src[kA]->ne[0] == 1 ? &kScan : &kMamba1;
}

}  // namespace sluice::ggml
