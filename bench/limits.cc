// The machine's own limits, on all threads.

#include <cstring>
#include <string>

#include "bench/bench.h"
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

}  // namespace

void AddLimits() {
  const Yardsticks& yardsticks = GetYardsticks();

  constexpr size_t kRounds = 50'000;
  const int tasks = 64 * AllThreads().threads();
  Add("limit/fma", yardsticks.multiply_add(kRounds) * tasks, "operations",
      [=] { return OnAllThreads(tasks, [=](int /*task*/) { yardsticks.multiply_add(kRounds); }); });

  for (const size_t streams : {1, 2, 4}) {
    Add("limit/read/streams:" + std::to_string(streams), kBytes, "bytes", [=] {
      Piece(0);
      return OnAllThreads(kPieces,
                          [=](int i) { yardsticks.read(Piece(i), kPieceFloats, streams); });
    });
  }

  // The C library copies large blocks in another way than small ones.
  for (const int pieces : {1, 48}) {
    Add("limit/memcpy/mib:" + std::to_string(4 * pieces), kBytes / 2, "bytes copied", [=] {
      Piece(0);
      return OnAllThreads(kPieces / 2 / pieces, [=](int i) {
        std::memcpy(Piece(kPieces / 2 + i * pieces), Piece(i * pieces),
                    sizeof(float) * kPieceFloats * pieces);
      });
    });
  }
}

}  // namespace sluice::bench
