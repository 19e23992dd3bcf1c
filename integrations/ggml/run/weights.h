// A ggml weight tensor as Sluice's weights. They are borrowed, biases too, because ggml may write
// to the tensor between two graphs.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_WEIGHTS_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_WEIGHTS_H_

#include <cstdint>

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// A range of the outputs of a MUL_MAT or MUL_MAT_ID, and the bias that is added to them.
struct Projection {
  const Tensor* product = nullptr;
  int64_t first = 0;
  int64_t outputs = 0;
  const Tensor* bias = nullptr;  // for all outputs, with a row for each matrix; or null
};

// All outputs, with no bias.
inline Projection WholeProduct(const Tensor& product) { return {&product, 0, product.ne[0]}; }

// The one matrix of a projection, at a precision that its product allows.
Weights BorrowMatrix(Context& context, const Projection& projection);

// All of its matrices along dimension 2, at that index of dimension 3.
Stack BorrowStack(Context& context, const Projection& projection, int64_t i3 = 0);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_WEIGHTS_H_
