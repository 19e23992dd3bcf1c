// RoPE, and the Hadamard transform that llama.cpp applies around a quantised cache.

#include <algorithm>
#include <bitset>
#include <cmath>
#include <vector>

#include "integrations/ggml/graph/hints.h"
#include "integrations/ggml/steps/spans.h"
#include "integrations/ggml/steps/steps.h"

namespace sluice::ggml {
namespace {

// Indices into a ROPE's op_params.
enum RopeParameter : uint8_t {
  kRotated = 1,
  kMode,
  kUnrounded,
  kOriginalContext,
  kBase,
  kPositionScale,
  kYarn,
  kMagnitude,
  kBetaFast,
  kBetaSlow,
  kSections,
  kFirstRotated = kSections + 4,
  kRopeParameters
};

enum RopeMode : uint8_t { kPlain = 0, kNeox = 2, kSectioned = 8, kVision = 24, kInterleaved = 40 };

bool AcceptsRope(const Tensor& node) {
  constexpr int64_t kLargestHead = 4096;  // that sluice_rope takes
  const int32_t mode = node.op_params[kMode];
  const auto positive = [&](RopeParameter index) { return FloatParameter(node, index) > 0; };
  // To the library, 0 means a default.
  return MapsFloatRows(node) && node.ne[0] <= kLargestHead && node.op_params[0] == 0 &&
         node.op_params[kRotated] > 0 &&
         (mode == kPlain || mode == kNeox || mode == kSectioned || mode == kVision ||
          mode == kInterleaved) &&
         positive(kBase) && positive(kPositionScale) && positive(kMagnitude) &&
         (FloatParameter(node, kYarn) == 0 ||
          (positive(kYarn) && positive(kBetaFast) && positive(kBetaSlow) &&
           node.op_params[kOriginalContext] > 0 && FloatParameter(node, kBase) > 1));
}

sluice_angle_options AngleOptions(const Tensor& rope) {
  const int32_t mode = rope.op_params[kMode];
  auto options = Defaults<sluice_angle_options>();
  if (rope.src[2] != nullptr) options.frequency_factors = RowAt(*rope.src[2], 0);
  options.base = FloatParameter(rope, kBase);
  options.position_scale = FloatParameter(rope, kPositionScale);
  options.magnitude = FloatParameter(rope, kMagnitude);
  options.yarn = FloatParameter(rope, kYarn);
  if (options.yarn != 0) {
    options.beta_fast = FloatParameter(rope, kBetaFast);
    options.beta_slow = FloatParameter(rope, kBetaSlow);
    options.yarn_context = rope.op_params[kOriginalContext];
    options.yarn_unrounded = rope.op_params[kUnrounded] != 0 ? 1 : 0;
  }
  if ((mode & kSectioned) != 0) std::copy_n(rope.op_params + kSections, 4, options.sections);
  options.section_order = mode == kVision        ? SLUICE_SECTIONS_RESTARTING
                          : mode == kInterleaved ? SLUICE_SECTIONS_INTERLEAVED
                                                 : SLUICE_SECTIONS_CONSECUTIVE;
  options.chained = 1;  // the keys in a saved session were rotated by ggml's angles
  return options;
}

// A table is computed once for all the layers that read the same inputs in the same way.
sluice_matrix AnglesOf(Recorder& recorder, const Tensor& rope) {
  const int64_t tokens = rope.ne[2];
  const int64_t cols = rope.op_params[kMode] == kVision ? rope.ne[0] : rope.op_params[kRotated];
  std::vector<intptr_t> key(rope.op_params, rope.op_params + kFirstRotated);
  key.push_back(tokens);
  for (const Tensor* source : {rope.src[1], rope.src[2]}) {
    const bool fixed = source == nullptr ||
                       (OpOf(*source) == Op::kNone && recorder.overwritten.count(source) == 0);
    key.push_back(reinterpret_cast<intptr_t>(fixed ? source : &rope));
  }
  float*& table = recorder.angles[key];
  if (table != nullptr) return View(table, tokens, cols);
  table = recorder.Keep(std::vector<float>(tokens * cols));
  recorder.context.RopeAngles(static_cast<const int32_t*>(rope.src[1]->data),
                              View(table, tokens, cols), AngleOptions(rope));
  return View(table, tokens, cols);
}

int RecordRope(Recorder& recorder, const Site& site) {
  const Tensor& node = site.node();
  const sluice_matrix angles = AnglesOf(recorder, node);
  auto options = Defaults<sluice_rope_options>();
  options.neox = node.op_params[kMode] != kPlain ? 1 : 0;
  options.first = node.op_params[kFirstRotated];
  for (int64_t i3 = 0; i3 < node.ne[3]; ++i3) {
    const auto heads = [&](const Tensor& t) {
      return HeadsView(RowAt(t, 0, 0, i3), t.ne[2], t.ne[1], t.ne[0], static_cast<int64_t>(t.nb[2]),
                       static_cast<int64_t>(t.nb[1]));
    };
    recorder.context.Rope(angles, heads(*node.src[0]), heads(node), options);
  }
  return 1;
}

// The head keeps its size, on which the parameters depend.
Tensor* ShrinkRope(TinyGraph& graph, const Tensor& real) {
  constexpr int64_t kTokens = 3;
  const Shape shape{real.ne[0], 2, kTokens};
  Tensor* positions = graph.Indices({4 * kTokens}, 13);
  std::for_each_n(static_cast<int32_t*>(positions->data), 4 * kTokens, [](int32_t& p) { p *= 97; });
  Tensor* factors = nullptr;
  if (real.src[2] != nullptr) {
    factors = graph.Values(SLUICE_F32, {real.ne[0]});
    std::for_each_n(RowAt(*factors, 0), real.ne[0], [](float& f) { f = 1 + std::abs(f); });
  }
  return graph.Like(real, shape, {graph.Values(SLUICE_F32, shape), positions, factors});
}

bool AcceptsHadamard(const Tensor& node) {
  const int64_t size = node.ne[0];
  return IsHadamard(node) && HasFloatRows(node) && HasFloatRows(*node.src[1]) &&
         SameShape(node, *node.src[1]) && size >= 4 && (size & (size - 1)) == 0;
}

// Sylvester's ordering, scaled to keep the norm.
void Hadamard(const float* x, int64_t size, float* out) {
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (int64_t i = 0; i < size; i += 4) {
    const float a = x[i] + x[i + 1], b = x[i] - x[i + 1];
    const float c = x[i + 2] + x[i + 3], d = x[i + 2] - x[i + 3];
    out[i] = (a + c) * scale;
    out[i + 1] = (b + d) * scale;
    out[i + 2] = (a - c) * scale;
    out[i + 3] = (b - d) * scale;
  }
  for (int64_t half = 4; half < size; half *= 2) {
    for (int64_t i = 0; i < size; i += ((i + 4) & half) != 0 ? half + 4 : 4) {
      float low[4], high[4];  // one vector each
      std::copy_n(out + i, 4, low);
      std::copy_n(out + i + half, 4, high);
      for (int j = 0; j < 4; ++j) out[i + j] = low[j] + high[j];
      for (int j = 0; j < 4; ++j) out[i + half + j] = low[j] - high[j];
    }
  }
}

int RecordHadamard(Recorder& recorder, const Site& site) {
  const Strided out(site.node()), in(*site.node().src[1]);
  ForEachRow(recorder, out, 4 * out.ne[0],
             [=](RowIndex row) { Hadamard(in.Row(row), out.ne[0], out.Row(row)); });
  return 1;
}

// The matrix is the true one, in case ggml multiplies by it.
Tensor* ShrinkHadamard(TinyGraph& graph, const Tensor& real) {
  constexpr int64_t kSize = 64;
  Tensor* matrix = graph.Values(SLUICE_F32, {kSize, kSize});
  for (int64_t i = 0; i < kSize * kSize; ++i) {
    RowAt(*matrix, 0)[i] =
        std::bitset<8>(i / kSize & i % kSize).count() % 2 != 0 ? -0.125f : 0.125f;
  }
  return graph.Like(real, {kSize, 3}, {matrix, graph.Values(SLUICE_F32, {kSize, 3})});
}

}  // namespace

const StepKind kRopeStep = {3,           kRopeParameters, kRopeParameters,
                            AcceptsRope, RecordRope,      ShrinkRope};
const StepKind kHadamardStep = {2, 2, 2, AcceptsHadamard, RecordHadamard, ShrinkHadamard};

}  // namespace sluice::ggml
