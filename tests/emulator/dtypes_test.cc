// The dispatcher lets no wrong dtype through to the CUDA backend, so this calls past it.

#include <gtest/gtest.h>

#include "backend/failure.h"
#include "cuda/blas.h"
#include "cuda/kernels/kernels.h"
#include "cuda/runtime.h"

namespace sluice::cuda {
namespace {

TEST(EmulatedDtypes, NoneIsTakenForAnother) {
  const Matrix floats{nullptr, 1, 32, 128};
  const Matrix blocks{nullptr, 1, 32, 34, SLUICE_Q8_0};
  EXPECT_THROW(QueueSoftmax({}, blocks, blocks, nullptr), Failure);
  EXPECT_THROW(Blas(0).Multiply({blocks, blocks, floats}, nullptr, nullptr), Failure);
  EXPECT_THROW(QueueDecode({floats}, 0, 0, floats, nullptr), Failure);
  EXPECT_THROW(QueueQuantize(floats, floats, nullptr), Failure);
  EXPECT_EQ(AlignedLike(blocks, SLUICE_Q8_0).stride, 48u);
}

}  // namespace
}  // namespace sluice::cuda
