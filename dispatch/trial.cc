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

// Whether `call` gives the same on both, to this relative L2 distance.
template <class Call>
bool Agree(Backend& cpu, Backend& gpu, size_t rows, double tolerance, const Call& call) {
  std::vector<float> x(rows * kSide);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 37 % 101) / 16 - 3;
  std::vector<float> expected(x.size());
  std::vector<float> actual(x.size());
  const auto view = [&](std::vector<float>& values) {
    return Matrix{reinterpret_cast<std::byte*>(values.data()), rows, kSide, kSide * sizeof(float)};
  };
  call(cpu, view(x), view(expected));
  call(gpu, view(x), view(actual));
  double distance = 0;
  double norm = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    distance += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return distance <= tolerance * tolerance * norm;
}

// What went wrong, or null.
const char* Try(Backend& cpu, Backend& gpu) {
  // The bounds of docs/numerics.md.
  constexpr double kFull = 2e-5;
  constexpr double kFast = 1e-2;

  const auto gelu = [](Backend& on, const Matrix& x, const Matrix& out) {
    on.Activate(SLUICE_GELU, x, out);
  };
  if (!Agree(cpu, gpu, kSide, kFull, gelu)) return "an activation";
  const auto softmax = [](Backend& on, const Matrix& x, const Matrix& out) {
    on.RunSoftmax({{1, 0, 0}, nullptr, nullptr}, x, out);
  };
  if (!Agree(cpu, gpu, kSide, kFull, softmax)) return "softmax";

  // As f16 and as bf16 alike, these are ordinary numbers of both signs.
  std::vector<uint16_t> bits(kSide * kSide);
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = (i * 40503 & 0x81FF) | 0x3C00;
  for (const sluice_dtype dtype : {SLUICE_F16, SLUICE_BF16}) {
    for (const sluice_precision precision : {SLUICE_PRECISION_FULL, SLUICE_PRECISION_FAST}) {
      const auto ffn = [&](Backend& on, const Matrix& x, const Matrix& out) {
        const Matrix matrix{reinterpret_cast<std::byte*>(bits.data()), kSide, kSide, kSide * 2,
                            dtype};
        const auto weights = on.CreateWeights(matrix, {0, nullptr, SLUICE_PACK, precision});
        on.RunLayers({SLUICE_SILU, {}, weights.get(), weights.get(), weights.get()}, x, out);
      };
      const double tolerance = precision == SLUICE_PRECISION_FAST ? kFast : kFull;
      if (!Agree(cpu, gpu, 1, tolerance, ffn)) return "an FFN of one row";
      if (!Agree(cpu, gpu, kSide, tolerance, ffn)) return "an FFN of many rows";
    }
  }
  return nullptr;
}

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
    outcome = {true, Try(cpu, *cuda::CreateBackend(device, GpuName(device), nullptr))};
  }
  if (outcome.wrong != nullptr) {
    Fail(SLUICE_DEVICE_ERROR,
         "%s gave a wrong answer for %s in its trial, so \"auto\" does not use it", GpuName(device),
         outcome.wrong);
  }
}

}  // namespace sluice
