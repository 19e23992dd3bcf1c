// Records a loop of the backend's own over the rows of a tensor.
#ifndef SLUICE_INTEGRATIONS_GGML_STEPS_SPANS_H_
#define SLUICE_INTEGRATIONS_GGML_STEPS_SPANS_H_

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "integrations/ggml/run/recorder.h"
#include "integrations/ggml/run/rows.h"

namespace sluice::ggml {

// Records visit(row) for each row of `shape`, where each reads about `values`.
template <class Visit>
void ForEachRow(Recorder& recorder, const Strided& shape, int64_t values, Visit visit) {
  recorder.ForEach(shape.rows(), values, [=](int64_t i) { visit(shape.IndexOfRow(i)); });
}

// Records visit(row, first column, end) for all of `shape`. Threads share a long row.
template <class Visit>
void ForEachSpan(Recorder& recorder, const Strided& shape, Visit visit) {
  constexpr int64_t kMost = Recorder::kTaskValues;
  const int64_t cols = shape.ne[0], across = (cols + kMost - 1) / kMost;
  recorder.ForEach(shape.rows() * across, std::min(cols, kMost), [=](int64_t i) {
    const int64_t first = i % across * kMost;
    visit(shape.IndexOfRow(i / across), first, std::min(cols, first + kMost));
  });
}

// Records a copy between f32 tensors of one shape.
inline void RecordMove(Recorder& recorder, const Strided& in, const Strided& out) {
  ForEachSpan(recorder, in, [=](RowIndex row, int64_t first, int64_t end) {
    std::memmove(out.Row(row) + first, in.Row(row) + first, (end - first) * sizeof(float));
  });
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_STEPS_SPANS_H_
