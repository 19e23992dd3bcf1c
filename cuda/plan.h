// Lays a call's temporary matrices out in one piece of scratch.
#ifndef SLUICE_CUDA_PLAN_H_
#define SLUICE_CUDA_PLAN_H_

#include <cstddef>

#include "backend/buffer.h"
#include "backend/matrix.h"
#include "cuda/runtime.h"

namespace sluice::cuda {

class Plan {
 public:
  // `matrix` gets its memory in Place, and must stay where it is until then.
  void Add(Matrix& matrix, size_t rows, size_t cols, sluice_dtype dtype = SLUICE_F32) {
    matrix = AlignedLike({nullptr, rows, cols}, dtype);
    parts_[count_++] = {&matrix, bytes_};
    const size_t end = SaturatingMulAdd(rows, matrix.stride, bytes_);
    bytes_ = SaturatingMulAdd(1, end, (kAlignment - end % kAlignment) % kAlignment);
  }

  void Place(Scratch& scratch) const {
    std::byte* base = scratch.Reserve(bytes_);
    for (size_t i = 0; i < count_; ++i) parts_[i].matrix->data = base + parts_[i].offset;
  }

 private:
  static constexpr size_t kAlignment = 256;
  struct Part {
    Matrix* matrix;
    size_t offset;
  };
  Part parts_[8] = {};
  size_t count_ = 0;
  size_t bytes_ = 0;
};

// `rows` x `cols` of `dtype`, in the memory of a matrix that is at least as large.
inline Matrix Within(const Matrix& room, size_t rows, size_t cols,
                     sluice_dtype dtype = SLUICE_F32) {
  Matrix matrix = AlignedLike({nullptr, rows, cols}, dtype);
  matrix.data = room.data;
  return matrix;
}

}  // namespace sluice::cuda

#endif  // SLUICE_CUDA_PLAN_H_
