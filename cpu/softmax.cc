#include "cpu/softmax.h"

#include <algorithm>
#include <cstring>

namespace sluice::cpu {
namespace {

constexpr size_t kTaskElements = size_t{1} << 13;

// A row's entry in `columns`, clamped to [0, cols]; or `absent` if there is no such array.
size_t Column(const int32_t* columns, size_t row, size_t absent, size_t cols) {
  return columns == nullptr ? absent : std::min<size_t>(std::max(columns[row], 0), cols);
}

}  // namespace

size_t MaxSoftmaxScratch(const Team& team, size_t rows, size_t cols) {
  return SaturatingMulAdd(RoundUp(cols, kMaxLanes), std::min(rows, team.size()) * sizeof(float));
}

void RunSoftmax(const Target& target, const Team& team, Buffer& scratch, const Softmax& softmax,
                const Matrix& x, const Matrix& out) {
  const SoftmaxKernel kernel = target.softmaxes[FloatIndex(x.dtype)];
  const size_t element = ElementBytes(x.dtype);
  const size_t task_rows = DivCeil(kTaskElements, x.cols);
  const size_t tasks = DivCeil(x.rows, task_rows);
  const Team workers = team.If(tasks > 1 && x.rows * x.cols >= 4 * kTaskElements);

  // The kernel keeps a row of f32 exponentials between its passes. An f32 `out` can hold them. The
  // 16-bit types need a row of scratch for each task that can be running.
  const size_t slots = std::min(tasks, workers.size());
  const size_t slot_floats = x.dtype == SLUICE_F32 ? 0 : RoundUp(x.cols, kMaxLanes);
  scratch.Reserve(SaturatingMulAdd(slot_floats, slots * sizeof(float)), "scratch");

  workers.Run([&](Worker& worker) {
    worker.Phase(tasks, [&](size_t task) {
      const size_t slot = slots == tasks ? task : worker.index();
      for (size_t row = task * task_rows; row < std::min(x.rows, (task + 1) * task_rows); ++row) {
        const size_t begin = Column(softmax.begin, row, 0, x.cols);
        const size_t end = std::max(begin, Column(softmax.end, row, x.cols, x.cols));
        std::byte* result = out.Row(row) + begin * element;
        float* weights = slot_floats == 0
                             ? reinterpret_cast<float*>(result)
                             : reinterpret_cast<float*>(scratch.data()) + slot * slot_floats;
        kernel(x.Row(row) + begin * element, result, end - begin, softmax.scale, weights);
        std::memset(out.Row(row), 0, begin * element);
        std::memset(out.Row(row) + end * element, 0, (x.cols - end) * element);
      }
    });
  });
}

}  // namespace sluice::cpu
