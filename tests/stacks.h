// Generated stacks of layers.
#ifndef SLUICE_TESTS_STACKS_H_
#define SLUICE_TESTS_STACKS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sluice/sluice.hpp"
#include "tests/support/layer.h"
#include "tests/support/values.h"

namespace sluice::test {

struct LayerStack {
  // `padding` elements follow each row, and that many rows follow each matrix but the last.
  LayerStack(Random& random, sluice_dtype dtype, int32_t count, int64_t outputs, int64_t inputs,
             bool biased = false, Arrangement arranged = {}, int64_t padding = 0)
      : arrangement(arranged),
        rows(arranged.transposed ? inputs : outputs),
        step(rows + padding),
        matrices(dtype, count * step - padding, arranged.transposed ? outputs : inputs, padding),
        biases(SLUICE_F32, biased ? count : 0, outputs, padding) {
    for (int64_t i = 0; i < count; ++i) {
      Layer& layer = layers.emplace_back(random, dtype, outputs, inputs, biased);
      if (arranged.transposed) layer.Transpose();
      for (int64_t row = 0; row < rows && matrices.cols() != 0; ++row) {
        std::copy_n(layer.stored().Row(row), matrices.RowBytes(), matrices.Row(i * step + row));
      }
      for (int64_t col = 0; biased && col < outputs; ++col) biases.Set(i, col, layer.bias[col]);
    }
  }

  sluice_matrix First() const { return matrices.Slice(0, rows, 0, matrices.cols()); }

  Stack Load(Context& context, sluice_storage storage = SLUICE_PACK,
             sluice_precision precision = SLUICE_PRECISION_FULL) const {
    const sluice_matrix first = First(), &bias = biases;
    return {context,
            first,
            static_cast<int32_t>(layers.size()),
            step == rows ? 0 : step * first.row_bytes,
            bias.rows == 0 ? nullptr : &bias,
            storage,
            precision,
            arrangement};
  }

  Arrangement arrangement;
  int64_t rows;
  int64_t step;
  Values matrices;
  Values biases;
  std::vector<Layer> layers;  // the same, one by one
};

struct LoadedStack {
  LayerStack source;
  Stack stack;
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_STACKS_H_
