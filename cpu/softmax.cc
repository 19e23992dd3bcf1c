#include "cpu/softmax.h"

#include <algorithm>
#include <cstring>

namespace sluice::cpu {
namespace {

// A row's entry in `columns`, clamped to [0, cols]; or `absent` if there is no such array.
size_t Column(const int32_t* columns, size_t row, size_t absent, size_t cols) {
  return columns == nullptr ? absent : std::min<size_t>(std::max(columns[row], 0), cols);
}

// The kernel keeps a row of f32 exponentials between its passes. An f32 `out` can hold them. The
// 16-bit types need a row of scratch for each task that can be running.
float* CarveRows(Scratch& scratch, size_t slots, size_t cols) {
  return scratch.shared.Take<float>(slots, RoundUp(cols, kMaxLanes));
}

}  // namespace

Needs MostSoftmaxNeeds(size_t threads, size_t rows, size_t cols) {
  return NeedsOf(true,
                 [&](Scratch& scratch) { CarveRows(scratch, std::min(rows, threads), cols); });
}

void RunSoftmax(Queue& queue, const Softmax& softmax, const Matrix& x, const Matrix& out) {
  const SoftmaxKernel kernel = queue.target.softmaxes[FloatIndex(x.dtype)];
  const size_t element = ElementBytes(x.dtype);
  const size_t task_rows = DivCeil(kTaskValues, x.cols);
  const size_t tasks = DivCeil(x.rows, task_rows);
  const size_t slots = x.dtype == SLUICE_F32 ? 0 : std::min(tasks, queue.team.size());
  const Needs needs = NeedsOf(tasks > 1 && x.rows * x.cols >= kParallelValues,
                              [&](Scratch& scratch) { CarveRows(scratch, slots, x.cols); });

  queue.Submit(needs, [=](Worker& worker, Scratch scratch) {
    float* const kept = CarveRows(scratch, slots, x.cols);
    worker.Phase(tasks, [&](size_t task) {
      const size_t slot = slots == tasks ? task : worker.index();
      for (size_t row = task * task_rows; row < std::min(x.rows, (task + 1) * task_rows); ++row) {
        const size_t begin = Column(softmax.begin, row, 0, x.cols);
        const size_t end = std::max(begin, Column(softmax.end, row, x.cols, x.cols));
        std::byte* result = out.Row(row) + begin * element;
        float* weights = slots == 0 ? reinterpret_cast<float*>(result)
                                    : kept + slot * RoundUp(x.cols, kMaxLanes);
        worker.Note(end - begin);
        kernel(x.Row(row) + begin * element, result, end - begin, softmax.scale, weights);
        std::memset(out.Row(row), 0, begin * element);
        std::memset(out.Row(row) + end * element, 0, (x.cols - end) * element);
      }
    });
  });
}

}  // namespace sluice::cpu
