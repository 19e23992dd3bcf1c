// Tries all 2^32 f32 inputs of each activation on each backend, and holds those with FMA to the
// same bits. With --bits it checks only that, which is far quicker. tools/sweep builds and runs it.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <strings.h>
#include <unistd.h>

#include "backend/activation_list.h"
#include "sluice/sluice.hpp"
#include "tests/support/exact.h"
#include "tests/support/values.h"

namespace sluice::test {
namespace {

constexpr int64_t kChunk = 1 << 17;
constexpr int64_t kChunks = (int64_t{1} << 32) / kChunk;

// The worst result in each zone.
class Record {
 public:
  void Add(const Verdict& verdict, float x) {
    Worst& worst = worst_[static_cast<int>(verdict.zone)];
    // Ties go to the lower input, so that the report does not depend on the threads.
    if (verdict.error > worst.verdict.error ||
        (verdict.error == worst.verdict.error && verdict.error > 0 && x < worst.x)) {
      worst = {verdict, x};
    }
  }

  void Add(const Record& other) {
    for (const Worst& worst : other.worst_) Add(worst.verdict, worst.x);
    if (other.different_at_) different_at_ = other.different_at_;
  }

  // For an input whose result differs from that of another backend with FMA.
  void AddDifference(float x) { different_at_ = x; }

  bool Passes() const {
    return !different_at_ && std::all_of(worst_.begin(), worst_.end(),
                                         [](const Worst& w) { return w.verdict.Passes(); });
  }

  void Print(const char* function, const std::string& backend) const {
    constexpr const char* kUnits[kZones] = {"ULP", "relative", "absolute"};
    std::printf("%-12s %-10s", function, backend.c_str());
    for (int zone = 0; zone < kZones; ++zone) {
      const auto& [verdict, x] = worst_[zone];
      if (verdict.error == 0) continue;
      std::printf("  %.3g %s at %.9g (%a)", verdict.error, kUnits[zone], x, x);
    }
    if (different_at_) std::printf("  not the bits of the backend before, at %a", *different_at_);
    std::printf("  %s\n", Passes() ? "ok" : "FAILED");
    std::fflush(stdout);
  }

 private:
  struct Worst {
    Verdict verdict;
    float x;
  };
  std::array<Worst, kZones> worst_{};
  std::optional<float> different_at_;
};

// One thread's share. The reference costs more than all backends together, so they share it.
std::vector<Record> SweepChunks(const NamedActivation& function,
                                const std::vector<std::string>& backends, bool only_bits,
                                std::atomic<int64_t>& next) {
  std::vector<Context> contexts;
  contexts.reserve(backends.size());
  for (const std::string& backend : backends) contexts.emplace_back(backend, 1);
  std::vector<Record> records(backends.size());
  std::vector<float> x(kChunk), y(kChunk), previous(kChunk);
  std::vector<double> exact(kChunk);
  for (int64_t chunk = next++; chunk < kChunks; chunk = next++) {
    if (chunk % (kChunks / 100) == 0 && isatty(STDERR_FILENO) != 0) {
      std::fprintf(stderr, "%-12s %3d%%\r", function.name, static_cast<int>(chunk * 100 / kChunks));
    }
    for (int64_t i = 0; i < kChunk; ++i) {
      x[i] = BitCast<float>(static_cast<uint32_t>(chunk * kChunk + i));
      if (!only_bits) exact[i] = Exact(function.f, x[i]);
    }
    Record record;
    for (size_t b = 0; b < backends.size(); ++b) {
      y.swap(previous);
      contexts[b].Activate(function.f, View(x.data(), 1, kChunk), View(y.data(), 1, kChunk));
      // Neighbours in the list mostly give the same bits. What passes with FMA passes without.
      const bool fma = HasFma(backends[b]);
      // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it is the bits that count
      const bool same = std::memcmp(y.data(), previous.data(), kChunk * sizeof(float)) == 0;
      if (!only_bits &&
          (b == 0 || !same || !record.Passes() || (fma && !HasFma(backends[b - 1])))) {
        record = {};
        for (int64_t i = 0; i < kChunk; ++i)
          record.Add(Judge(function.f, x[i], y[i], exact[i], fma), x[i]);
      }
      records[b].Add(record);
      if (b == 0 || same || !fma || !HasFma(backends[b - 1])) continue;
      for (int64_t i = 0; i < kChunk; ++i) {
        if (std::isnan(y[i]) && std::isnan(previous[i])) continue;
        if (BitCast<uint32_t>(y[i]) != BitCast<uint32_t>(previous[i]))
          records[b].AddDifference(x[i]);
      }
    }
  }
  return records;
}

bool Sweep(const NamedActivation& function, const std::vector<std::string>& backends,
           bool only_bits) {
  std::atomic<int64_t> next{0};
  std::vector<std::vector<Record>> shares(Context("cpu").threads());
  std::vector<std::thread> threads;
  threads.reserve(shares.size());
  for (std::vector<Record>& share : shares) {
    threads.emplace_back([&] { share = SweepChunks(function, backends, only_bits, next); });
  }
  for (std::thread& thread : threads) thread.join();

  bool passes = true;
  for (size_t b = 0; b < backends.size(); ++b) {
    Record record;
    for (const std::vector<Record>& share : shares) record.Add(share[b]);
    record.Print(function.name, backends[b]);
    passes = passes && record.Passes();
  }
  return passes;
}

int Usage(const char* argument) {
  std::fprintf(stderr, "sweep: \"%s\" is neither a function nor a backend of this machine:\n ",
               argument);
  for (const NamedActivation& function : kActivations) std::fprintf(stderr, " %s", function.name);
  for (const std::string& backend : Backends()) std::fprintf(stderr, " %s", backend.c_str());
  std::fprintf(stderr, "\n");
  return 2;
}

int Main(const std::vector<const char*>& arguments) {
  std::vector<NamedActivation> functions;
  std::vector<std::string> backends;
  bool only_bits = false;
  for (const char* argument : arguments) {
    if (std::strcmp(argument, "--bits") == 0) {
      only_bits = true;
      continue;
    }
    const size_t chosen = functions.size() + backends.size();
    for (const NamedActivation& function : kActivations) {
      if (strcasecmp(argument, function.name) == 0) functions.push_back(function);
    }
    for (const std::string& backend : Backends()) {
      if (strcasecmp(argument, backend.c_str()) == 0) backends.push_back(backend);
    }
    if (functions.size() + backends.size() == chosen) return Usage(argument);
  }
  if (functions.empty()) functions.assign(std::begin(kActivations), std::end(kActivations));
  if (backends.empty()) backends = Backends();
  std::stable_partition(backends.begin(), backends.end(), HasFma);
  if (only_bits && (backends.size() < 2 || !HasFma(backends[1]))) {
    std::fprintf(stderr, "sweep: --bits needs two backends with FMA to compare\n");
    return 2;
  }

  bool passes = true;
  for (const NamedActivation& function : functions)
    passes = Sweep(function, backends, only_bits) && passes;
  return passes ? 0 : 1;
}

}  // namespace
}  // namespace sluice::test

int main(int argc, char** argv) { return sluice::test::Main({argv + 1, argv + argc}); }
