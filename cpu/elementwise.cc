#include "cpu/elementwise.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace sluice::cpu {
namespace {

constexpr size_t kTasksPerThread = 8;

// An output this large will have left the caches before anyone reads it. Non-temporal stores avoid
// reading each line before it is overwritten, which is a third of the traffic.
constexpr size_t kNonTemporalBytes = size_t{64} << 20;

// The end of a row goes through the same kernel as the rest, by way of padded copies. So no access
// strays past the row, and an element's result cannot depend on its position.
void MapTail(const Map& map, const Matrix& x, const Matrix& up, const Matrix& out) {
  alignas(64) float padded[3][2 * kMaxLanes] = {};
  std::memcpy(padded[0], x.data, x.RowBytes());
  std::memcpy(padded[1], up.data, up.RowBytes());
  map.kernel(padded[0], padded[1], padded[2], map.step, map.options);
  std::memcpy(out.data, padded[2], out.RowBytes());
}

// The same as map(x, up, out) for f32, with non-temporal stores. Those need whole cache lines, so
// the two ends of each row are stored as usual.
void MapNonTemporal(const Map& map, const Matrix& x, const Matrix& up, const Matrix& out) {
  const Map streaming{map.kernel, map.step, {map.options.gating, true}};
  for (size_t row = 0; row < out.rows; ++row) {
    const auto run = [&](const Map& how, size_t col, size_t cols) {
      const auto part = [&](const Matrix& m) { return m.Rows(row, 1).Cols(col, cols); };
      how(part(x), part(up), part(out));
    };
    const size_t to_line = (0 - reinterpret_cast<uintptr_t>(out.Row(row))) % kCacheLine;
    const size_t head = std::min(to_line / sizeof(float), out.cols);
    const size_t body = (out.cols - head) / (2 * kMaxLanes) * (2 * kMaxLanes);
    run(map, 0, head);
    run(streaming, head, body);
    run(map, head + body, out.cols - head - body);
  }
  hwy::FlushStream();
}

void SplitAmongThreads(Queue& queue, const Map& map, const Matrix& x, const Matrix& up,
                       const Matrix& out) {
  const size_t elements = x.rows * x.cols;
  // Non-temporal stores gain nothing in place, where the lines are read anyway, nor for the 16-bit
  // types, which are bound by arithmetic.
  const bool non_temporal = out.dtype == SLUICE_F32 &&
                            out.rows * out.RowBytes() >= kNonTemporalBytes && out.data != x.data &&
                            out.data != up.data;

  // A task is a piece of one long row, or several short rows.
  const size_t task_elements =
      RoundUp(std::max(kTaskValues, elements / (queue.team.size() * kTasksPerThread)), 1024);
  const size_t task_cols = std::min(x.cols, task_elements);
  const size_t task_rows = task_elements / task_cols;
  const size_t across = DivCeil(x.cols, task_cols);
  queue.Submit({0, 0, elements >= kParallelValues}, [=](Worker& worker, Scratch /*none*/) {
    worker.Phase(DivCeil(x.rows, task_rows) * across, [&](size_t task) {
      const size_t row = task / across * task_rows;
      const size_t col = task % across * task_cols;
      const auto piece = [&](const Matrix& m) {
        return m.Rows(row, std::min(task_rows, m.rows - row))
            .Cols(col, std::min(task_cols, m.cols - col));
      };
      worker.Note(piece(x).rows * piece(x).cols);
      non_temporal ? MapNonTemporal(map, piece(x), piece(up), piece(out))
                   : map(piece(x), piece(up), piece(out));
    });
  });
}

}  // namespace

void Map::operator()(const Matrix& x, const Matrix& up, const Matrix& out) const {
  const size_t whole = x.cols & ~(step - 1);
  for (size_t row = 0; row < x.rows; ++row) {
    if (whole != 0) kernel(x.Row(row), up.Row(row), out.Row(row), whole, options);
    if (whole != x.cols) {
      const auto tail = [&](const Matrix& m) { return m.Rows(row, 1).Cols(whole, m.cols - whole); };
      MapTail(*this, tail(x), tail(up), tail(out));
    }
  }
}

void RunMap(Queue& queue, const Map& map, const Matrix& x, const Matrix& up, const Matrix& out) {
  if (x.Dense() && up.Dense() && out.Dense()) {
    SplitAmongThreads(queue, map, x.Flat(), up.Flat(), out.Flat());
  } else {
    SplitAmongThreads(queue, map, x, up, out);
  }
}

}  // namespace sluice::cpu
