#include "dispatch/trial.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/failure.h"
#include "cuda/gpu.h"
#include "dispatch/backends.h"

namespace sluice {
namespace {

constexpr size_t kSide = 44;    // more than a few rows, and not a whole number of any tile
constexpr size_t kStrip = 256;  // a whole number of blocks in every format

// The bounds of docs/numerics.md.
constexpr double kFull = 2e-5;
constexpr double kFast = 1e-2;
constexpr double kFastBlocks = 5e-2;

template <class T>
Matrix View(std::vector<T>& values, size_t rows, size_t cols, sluice_dtype dtype = SLUICE_F32) {
  return {reinterpret_cast<std::byte*>(values.data()), rows, cols, BytesOf(dtype, cols), dtype};
}

// Varied bits, which are ordinary numbers of both signs as f16, as bf16 and as any block's scale.
void FillWeights(const Matrix& dense) {
  const size_t bytes = dense.rows * dense.stride;
  auto* halves = reinterpret_cast<uint16_t*>(dense.data);
  for (size_t i = 0; i < bytes / 2; ++i) halves[i] = (i * 40503 & 0x81FF) | 0x3C00;
  if (dense.dtype != SLUICE_MXFP4) return;
  // Its scale is an exponent, in a block's first byte.
  for (size_t at = 0; at < bytes; at += BlockOf(SLUICE_MXFP4).bytes) {
    dense.data[at] = static_cast<std::byte>(126 + at % 3);
  }
}

struct LayerCase {
  sluice_dtype dtype;
  size_t inputs;
  size_t most_rows;
  const char* what;
};

class Trial {
 public:
  Trial(Backend& cpu, Backend& gpu) : cpu_(cpu), gpu_(gpu) {}

  // What went wrong, or null.
  const char* Run() {
    const auto gelu = [](Backend& on, const Matrix& x, const Matrix& out) {
      on.Activate(SLUICE_GELU, x, out);
    };
    if (!Agree(kSide, kSide, kFull, gelu)) return "an activation";
    const auto softmax = [](Backend& on, const Matrix& x, const Matrix& out) {
      on.RunSoftmax({{1, 0, 0}, nullptr, nullptr}, x, out);
    };
    if (!Agree(kSide, kSide, kFull, softmax)) return "softmax";
    const auto round_trip = [](Backend& on, const Matrix& x, const Matrix& out) {
      std::vector<uint16_t> blocks(x.rows * x.cols);
      on.Convert(x, View(blocks, x.rows, x.cols, SLUICE_Q8_0));
      on.Convert(View(blocks, x.rows, x.cols, SLUICE_Q8_0), out);
    };
    if (!Agree(kSide, 64, 0, round_trip, 64)) return "a conversion";

#define SLUICE_LAYER(name, values, bytes) {SLUICE_##name, kStrip, kSide, "a layer in " #name},
    constexpr LayerCase kCases[] = {
        {SLUICE_F16, kSide, kSide, "an FFN in F16"},
        {SLUICE_BF16, kSide, kSide, "an FFN in BF16"},
        // So many inputs and rows that each kernel reuses its buffers in shared memory.
        {SLUICE_Q8_0, 17 * kStrip + 32, 129, "a large layer in Q8_0"},
        SLUICE_BLOCK_FORMATS(SLUICE_LAYER)};
#undef SLUICE_LAYER
    for (const LayerCase& layer : kCases) {
      if (!LayersAgree(layer, SLUICE_PRECISION_FULL)) return layer.what;
      if (!LayersAgree(layer, SLUICE_PRECISION_FAST)) return layer.what;
    }
    return nullptr;
  }

 private:
  // Whether `call` gives the same on both, to this relative L2 distance.
  template <class Call>
  bool Agree(size_t rows, size_t inputs, double tolerance, const Call& call,
             size_t outputs = kSide) {
    std::vector<float> x(rows * inputs);
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 37 % 101) / 16 - 3;
    std::vector<float> expected(rows * outputs);
    std::vector<float> actual(expected.size());
    call(cpu_, View(x, rows, inputs), View(expected, rows, outputs));
    call(gpu_, View(x, rows, inputs), View(actual, rows, outputs));
    double distance = 0;
    double norm = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      distance += std::pow(actual[i] - expected[i], 2);
      norm += std::pow(expected[i], 2);
    }
    return distance <= tolerance * tolerance * norm;
  }

  // An FFN of floats, or a layer of blocks, at each number of rows that has its own kernel.
  bool LayersAgree(const LayerCase& layer, sluice_precision precision) {
    const sluice_dtype dtype = layer.dtype;
    std::vector<uint16_t> bits(kSide * layer.inputs);
    const Matrix matrix = View(bits, kSide, layer.inputs, dtype);
    FillWeights(matrix);
    const sluice_weights_options options{0, nullptr, SLUICE_PACK, precision, 0, 0, nullptr};
    const auto on_cpu = cpu_.CreateWeights(matrix, options);
    const auto on_gpu = gpu_.CreateWeights(matrix, options);
    const auto layers = [&](Backend& on, const Matrix& x, const Matrix& out) {
      const Weights* w = (&on == &cpu_ ? on_cpu : on_gpu).get();
      on.RunLayers(IsFloat(dtype) ? Ffn{SLUICE_SILU, {}, w, w, w} : Ffn::Linear(*w), x, out);
    };
    const double tolerance = precision == SLUICE_PRECISION_FULL ? kFull
                             : IsFloat(dtype)                   ? kFast
                                                                : kFastBlocks;
    return Agree(1, matrix.cols, tolerance, layers) && Agree(3, matrix.cols, tolerance, layers) &&
           Agree(layer.most_rows, matrix.cols, tolerance, layers);
  }

  Backend& cpu_;
  Backend& gpu_;
};

}  // namespace

void RequireTrial(int device, Backend& cpu) {
  struct Outcome {
    bool known;
    const char* wrong;
  };
  static std::array<Outcome, cuda::kMaxDevices> outcomes{};
  static std::mutex mutex;

  const std::lock_guard<std::mutex> lock(mutex);
  Outcome& outcome = outcomes[device];
  if (!outcome.known) {
    outcome = {true, Trial(cpu, *cuda::CreateBackend(device, GpuName(device), nullptr)).Run()};
  }
  if (outcome.wrong != nullptr) {
    Fail(SLUICE_DEVICE_ERROR,
         "%s gave a wrong answer for %s in its trial, so \"auto\" does not use it", GpuName(device),
         outcome.wrong);
  }
}

}  // namespace sluice
