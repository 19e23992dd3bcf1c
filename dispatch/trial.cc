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

constexpr size_t kSide = 44;  // more than a few rows, and not a whole number of any tile

// The bounds of docs/numerics.md.
constexpr double kFull = 2e-5;
constexpr double kFast = 1e-2;
constexpr double kFastBlocks = 5e-2;

template <class T>
Matrix View(std::vector<T>& values, size_t rows, size_t cols, sluice_dtype dtype = SLUICE_F32) {
  return {reinterpret_cast<std::byte*>(values.data()), rows, cols, BytesOf(dtype, cols), dtype};
}

class Trial {
 public:
  Trial(Backend& cpu, Backend& gpu) : cpu_(cpu), gpu_(gpu) {
    for (size_t i = 0; i < bits_.size(); ++i) bits_[i] = (i * 40503 & 0x81FF) | 0x3C00;
  }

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

#define SLUICE_DTYPE(name, values, bytes) SLUICE_##name,
    for (const sluice_dtype dtype :
         {SLUICE_F16, SLUICE_BF16, SLUICE_GPU_BLOCK_FORMATS(SLUICE_DTYPE)}) {
      if (!LayersAgree(dtype, SLUICE_PRECISION_FULL) ||
          !LayersAgree(dtype, SLUICE_PRECISION_FAST)) {
        return IsFloat(dtype) ? "an FFN" : "a layer in a block format";
      }
    }
#undef SLUICE_DTYPE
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
  bool LayersAgree(sluice_dtype dtype, sluice_precision precision) {
    const Matrix matrix = View(bits_, kSide, IsFloat(dtype) ? kSide : 256, dtype);
    const sluice_weights_options options{0, nullptr, SLUICE_PACK, precision};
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
           Agree(kSide, matrix.cols, tolerance, layers);
  }

  Backend& cpu_;
  Backend& gpu_;
  // As f16, as bf16 and as any block's scale, these are ordinary numbers of both signs.
  std::vector<uint16_t> bits_ = std::vector<uint16_t>(kSide * 256);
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
