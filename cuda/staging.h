// Carries a call on host memory to the GPU and back, a piece at a time.
#ifndef SLUICE_CUDA_STAGING_H_
#define SLUICE_CUDA_STAGING_H_

#include <array>
#include <cstddef>

#include "backend/matrix.h"
#include "cuda/runtime.h"

namespace sluice::cuda {

// Two lanes take turns. While one piece is copied to the GPU, computed and copied back, the host
// empties and refills the other lane's pinned buffer.
class Staging {
 public:
  // Up to three inputs, then the output. All that are not absent have the same rows.
  static constexpr size_t kOut = 3;
  using Matrices = std::array<Matrix, kOut + 1>;

  // Whether a piece may be part of a row, which holds only where all have the same columns.
  enum class Cut { kRows, kAnywhere };

  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Calls launch(queue, matrices) for each piece, in CUDA memory. An input's rows either coincide
  // with the output's or do not overlap it.
  template <class Launch>
  void Carry(const Matrices& host, Cut cut, const Launch& launch) {
    Carry(host, cut, &launch, [](const void* erased, Queue& queue, const Matrices& device) {
      (*static_cast<const Launch*>(erased))(queue, device);
    });
  }

  // For copies from host memory that need not wait for the caller's stream.
  cudaStream_t Stream() { return Open(lanes_[0]).queue.stream; }

 private:
  using Launcher = void (*)(const void* launch, Queue& queue, const Matrices& device);

  struct Lane {
    Queue queue;
    Scratch pinned{Place::kPinned};
    Scratch device;
    Matrix result;       // in `pinned`, once the stream has finished
    Matrix destination;  // of that result; empty if the lane is idle
  };

  void Carry(const Matrices& host, Cut cut, const void* launch, Launcher launcher);
  static Lane& Open(Lane& lane);
  static void Send(Lane& lane, const Matrices& piece, const void* launch, Launcher launcher);
  static void Receive(Lane& lane);

  std::array<Lane, 2> lanes_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_STAGING_H_
