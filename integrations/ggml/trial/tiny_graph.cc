#include "integrations/ggml/trial/tiny_graph.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "integrations/ggml/graph/nodes.h"
#include "integrations/ggml/host/cpu.h"
#include "integrations/ggml/library.h"
#include "integrations/ggml/run/gates.h"
#include "integrations/ggml/run/program.h"

namespace sluice::ggml {
namespace {

constexpr size_t kMostNodes = 128;
constexpr size_t kArenaBytes = 4 * kSmallArenaBytes;

// Relative to the result's norm. ggml looks GELU up in f16, and on Arm it also sums in f16.
constexpr double kTolerance = 0.01;

bool IsClose(const std::vector<float>& ours, const std::vector<float>& stock) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < stock.size(); ++i) {
    error += std::pow(double{ours[i]} - stock[i], 2);
    norm += std::pow(stock[i], 2);
  }
  return error <= kTolerance * kTolerance * norm;  // false for NaN
}

}  // namespace

TinyGraph::TinyGraph()
    : context_(CpuBackend(), 1),
      arena_(ggml_init({kArenaBytes, nullptr, true})),
      buffer_(ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 1)) {}

Tensor* TinyGraph::New(int32_t type, Shape shape) {
  Tensor* t = ggml_new_tensor_4d(arena_.get(), type, shape.ne0, shape.ne1, shape.ne2, shape.ne3);
  t->data = memory_.emplace_back(ggml_nbytes(t) / sizeof(float) + 1).data();
  t->buffer = buffer_.get();
  return t;
}

// ggml's quantisers take seconds for some formats. Random bytes reach every code, so blocks are
// drawn until their scales are moderate.
void TinyGraph::FillWithBlocks(Tensor& tensor) {
  constexpr size_t kDistinctBlocks = 13, kMostDraws = 100000;
  const size_t bytes = ggml_type_size(tensor.type);
  const int64_t count = ggml_blck_size(tensor.type);
  std::vector<std::vector<uint8_t>> blocks;
  std::vector<uint8_t> block(bytes);
  std::vector<float> values(count);
  const auto is_small = [](float value) { return std::abs(value) <= 4; };
  const auto is_tiny = [](float value) { return std::abs(value) < 0.25f; };
  for (size_t draw = 0; blocks.size() < kDistinctBlocks; ++draw) {
    if (draw == kMostDraws) throw std::runtime_error("no block has moderate values");
    for (uint8_t& byte : block) byte = static_cast<uint8_t>(random_() >> 8);
    context_.Convert(sluice::View(block.data(), 1, count, static_cast<int64_t>(bytes), tensor.type),
                     sluice::View(values.data(), 1, count));
    if (std::all_of(values.begin(), values.end(), is_small) &&
        !std::all_of(values.begin(), values.end(), is_tiny)) {
      blocks.push_back(block);
    }
  }
  for (size_t at = 0; at < ggml_nbytes(&tensor); at += bytes) {
    std::copy_n(blocks[random_() % blocks.size()].data(), bytes,
                static_cast<uint8_t*>(tensor.data) + at);
  }
}

Tensor* TinyGraph::Values(int32_t type, Shape shape) {
  Tensor* t = New(type, shape);
  if (ggml_is_quantized(type) || type == SLUICE_F8_E4M3) {
    FillWithBlocks(*t);
    return t;
  }
  constexpr int kLargest = 127, kBlock = 32;
  std::vector<float> values(CountOf(*t));
  for (size_t i = 0; i < values.size(); ++i) {
    const int code = static_cast<int>(random_() % (2 * kLargest)) - kLargest + 1;
    values[i] = static_cast<float>(i % kBlock == kBlock - 1 || code == 0 ? kLargest : code) / 64;
  }
  const auto count = static_cast<int64_t>(values.size());
  context_.Convert(sluice::View(values.data(), 1, count), sluice::View(t->data, 1, count, 0, type));
  return t;
}

Tensor* TinyGraph::Indices(Shape shape, int32_t end, int32_t type) {
  Tensor* t = New(type, shape);
  // Neighbours differ, as a token's experts do.
  auto next = static_cast<int32_t>(random_() % end);
  const auto generate = [&] { return next = (next + end - 1) % end; };
  if (type == kTypeI32) {
    std::generate_n(static_cast<int32_t*>(t->data), CountOf(*t), generate);
  } else {
    std::generate_n(static_cast<int64_t*>(t->data), CountOf(*t), generate);
  }
  return t;
}

Tensor* TinyGraph::Like(const Tensor& real, Shape shape, std::initializer_list<Tensor*> sources) {
  Tensor* node = New(real.type, shape);
  node->op = real.op;
  std::copy(std::begin(real.op_params), std::end(real.op_params), node->op_params);
  std::copy(sources.begin(), sources.end(), node->src);
  return node;
}

Tensor* TinyGraph::View(Tensor* of, Shape shape, std::array<size_t, 3> strides, size_t offset) {
  Tensor* view = ggml_view_4d(arena_.get(), of, shape.ne0, shape.ne1, shape.ne2, shape.ne3,
                              strides[0], strides[1], strides[2], offset);
  view->buffer = buffer_.get();
  return view;
}

std::vector<float> TinyGraph::ValuesOf(const Tensor& t) {
  const auto count = CountOf(t);
  std::vector<float> values(count);
  if (t.type == kTypeI32) {
    std::copy_n(static_cast<const int32_t*>(t.data), count, values.begin());
  } else {
    context_.Convert(sluice::View(t.data, 1, count, 0, t.type),
                     sluice::View(values.data(), 1, count));
  }
  return values;
}

bool TinyGraph::Agrees(std::initializer_list<Tensor*> results) {
  Graph* graph = ggml_new_graph_custom(arena_.get(), kMostNodes, false);
  for (Tensor* result : results) ggml_build_forward_expand(graph, result);

  // One thread, so that a process that forks later has not yet started OpenMP.
  const Owned<Backend> stock = stock_cpu.Start();
  stock_cpu.Set(stock.get(), "ggml_backend_set_n_threads", 1);
  if (slot_of.graph_compute.In(stock.get())(stock.get(), graph) != kSuccess) return false;
  std::vector<std::vector<float>> expected;
  for (const Tensor* result : results) {
    expected.push_back(ValuesOf(*result));
    std::memset(result->data, 0, ggml_nbytes(result));
  }

  Transients transients;
  for (const Stretch& stretch : Compile(context_, transients, *graph, false)) {
    if (!stretch.recording) throw std::runtime_error("the library refused it");
    Replay(context_, stretch);
  }
  return std::equal(
      results.begin(), results.end(), expected.begin(),
      [&](const Tensor* ours, const auto& theirs) { return IsClose(ValuesOf(*ours), theirs); });
}

void SetIfUsed(Tensor& node, size_t index, float value) {
  if (FloatParameter(node, index) != 0) std::memcpy(&node.op_params[index], &value, sizeof(value));
}

Tensor* GluLike(TinyGraph& graph, const Tensor& real, Tensor* first, Tensor* second) {
  Shape shape = Shape::Of(*first);
  if (second == nullptr) shape.ne0 /= 2;
  Tensor* glu = graph.Like(real, shape, {first, second});
  SetIfUsed(*glu, kGluLimit, 1.25f);
  return glu;
}

}  // namespace sluice::ggml
