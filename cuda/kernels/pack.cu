// Moves block weights into and out of panels, a thread for each unit to which rows are aligned.

#include "cuda/kernels/block.cuh"
#include "cuda/kernels/panels.cuh"

namespace sluice::cuda {
namespace {

constexpr unsigned kThreads = 256;

struct PackJob {
  Matrix rows;
  size_t row_bytes;
  unsigned strip_bytes;
  std::byte* panels;
  bool unpack;
};

template <class Unit>
__global__ void __launch_bounds__(kThreads) Pack(const PackJob job) {
  const size_t byte = (size_t{blockIdx.x} * kThreads + threadIdx.x) * sizeof(Unit);
  const size_t row = byte / job.row_bytes;
  const size_t at = byte % job.row_bytes;
  if (row >= job.rows.rows) return;
  auto* plain = reinterpret_cast<Unit*>(job.rows.data + row * job.rows.stride + at);
  auto* packed =
      reinterpret_cast<Unit*>(job.panels + PackedOffset(row, at, job.row_bytes, job.strip_bytes));
  *(job.unpack ? plain : packed) = *(job.unpack ? packed : plain);
}

void QueueMove(const Matrix& rows, std::byte* panels, bool unpack, cudaStream_t stream) {
  const auto strip_bytes = static_cast<unsigned>(BytesOf(rows.dtype, kStripInputs));
  const size_t unit = AlignmentOf(rows.dtype);
  Launch(unit == 2 ? Pack<uint16_t> : Pack<uint8_t>,
         {DivCeil(rows.rows * rows.RowBytes() / unit, kThreads), kThreads},
         PackJob{rows, rows.RowBytes(), strip_bytes, panels, unpack}, stream);
}

}  // namespace

void QueuePack(const Matrix& rows, std::byte* panels, cudaStream_t stream) {
  QueueMove(rows, panels, false, stream);
}

void QueueUnpack(const std::byte* panels, const Matrix& rows, cudaStream_t stream) {
  QueueMove(rows, const_cast<std::byte*>(panels), true, stream);
}

}  // namespace sluice::cuda
