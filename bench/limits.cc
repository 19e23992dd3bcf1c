#include "bench/limits.h"

#include <algorithm>
#include <cstring>

#include "bench/bench.h"
#include "bench/timer.h"
#include "bench/yardsticks.h"
#include "tests/support/values.h"

namespace sluice::bench {
namespace {

// Memory is in pieces, which threads take as they become free. All of it far exceeds any cache.
constexpr int kPieces = 192;
constexpr int64_t kPieceFloats = 1 << 20;
constexpr double kBytes = sizeof(float) * kPieces * kPieceFloats;

float* Piece(int index) {
  static const test::Values memory(SLUICE_F32, kPieces, kPieceFloats);
  return const_cast<float*>(memory.floats()) + index * kPieceFloats;
}

template <class Task>
std::function<void()> OnAllThreads(int tasks, Task task) {
  return [=] {
#pragma omp parallel for schedule(dynamic) num_threads(AllThreads().threads())
    for (int i = 0; i < tasks; ++i) task(i);
  };
}

Work Arithmetic(double (*chains)(size_t rounds), Length length = Length::kLong) {
  constexpr size_t kRounds = 50'000;
  const int tasks = (length == Length::kLong ? 64 : 16) * AllThreads().threads();
  return {chains(kRounds) * tasks, OnAllThreads(tasks, [=](int /*task*/) { chains(kRounds); })};
}

}  // namespace

Work MultiplyAdds(Length length) { return Arithmetic(GetYardsticks().multiply_add, length); }

Work Bf16Dots() { return Arithmetic(GetYardsticks().bf16_dot); }

Work Int8Dots() {
  const bool extension = TargetUnderTest() != AllThreads().backend();
  return Arithmetic(extension ? GetYardsticks().extension_int8_dot : GetYardsticks().int8_dot);
}

Work ReadMemory(size_t streams, bool prefetch, Length length) {
  Piece(0);
  const auto read = GetYardsticks().read;
  const int pieces =
      length == Length::kLong ? kPieces : std::min(kPieces, 8 * AllThreads().threads());
  static int first = 0;  // each call goes on where the last one stopped
  const auto run = OnAllThreads(
      pieces, [=](int i) { read(Piece((first + i) % kPieces), kPieceFloats, streams, prefetch); });
  return {kBytes / kPieces * pieces, [=] {
            run();
            first = (first + pieces) % kPieces;
          }};
}

Work CopyMemory(int mib) {
  Piece(0);
  const int pieces = mib / 4;
  return {kBytes / 2, OnAllThreads(kPieces / 2 / pieces, [=](int i) {
            std::memcpy(Piece(kPieces / 2 + i * pieces), Piece(i * pieces),
                        sizeof(float) * kPieceFloats * pieces);
          })};
}

double Rate(const Work& work) {
  constexpr double kSampleSeconds = 0.02;
  double seconds = 0;
  int calls = 0;
  for (; seconds < kSampleSeconds; ++calls) seconds += Seconds(work.run);
  return work.amount * calls / seconds * 1e-9;
}

const Work& FastestRead() {
  static const Work fastest = [] {
    Work best = ReadMemory(1, false);
    double best_rate = 0;
    for (size_t i = 0; i < 30; ++i) {
      const Work work = ReadMemory(size_t{1} << i % 3, i % 2 == 0);
      const double rate = Rate(work);
      if (rate > best_rate) best = work, best_rate = rate;
    }
    return best;
  }();
  return fastest;
}

}  // namespace sluice::bench
