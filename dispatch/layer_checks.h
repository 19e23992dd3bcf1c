// The checks that calls on weights and calls on stacks share.
#ifndef SLUICE_DISPATCH_LAYER_CHECKS_H_
#define SLUICE_DISPATCH_LAYER_CHECKS_H_

#include <cstddef>
#include <cstdint>

#include "backend/layers.h"
#include "dispatch/checks.h"
#include "sluice/sluice.h"

namespace sluice {

// That the matrix can be transposed and interleaved, if the options say that it is.
void CheckArrangement(const Argument& matrix, const sluice_weights_options& options);

// That `out` is host memory with the shape and dtype of the matrix that `weights` were made from.
void CheckHoldsOriginal(const char* name, const Weights& weights, const Argument& out);

void CheckSameTokens(const Argument& x, const Argument& out);

// `x` enters the layer `first`, and `out` leaves the layer `last`.
void CheckEnds(const Argument& x, const char* first, size_t inputs, const char* last,
               size_t outputs, const Argument& out);

// That an FFN's layers fit one another, and its two ends.
void CheckShapes(const Ffn& ffn, const Argument& x, const Argument& out);

// All but its values, which are for Routing::Check.
Routing CheckRouting(const sluice_routing& given, const Matrix& out);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_LAYER_CHECKS_H_
