// A ggml weight tensor as Sluice's weights: packed once, or borrowed for one call.
#ifndef SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_
#define SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_

#include <ggml.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

// One entry for each matrix of a tensor: dimension 2 counts first, then dimension 3. A packed
// tensor's `extra` points to this.
using PackedTensor = std::vector<Weights>;

// Runs on the calling thread alone.
PackedTensor Pack(const ggml_tensor& tensor);

// A range of the outputs of a MUL_MAT or MUL_MAT_ID, and the bias that is added to them.
struct Projection {
  const ggml_tensor* product = nullptr;
  int64_t first = 0;
  int64_t outputs = 0;
  const ggml_tensor* bias = nullptr;  // for all outputs, with a row for each matrix; or null
};

// All outputs, with no bias.
inline Projection WholeProduct(const ggml_tensor& product) { return {&product, 0, product.ne[0]}; }

// Whether MatmulWeights can start at the projection's first output.
bool CanSlice(const Projection& projection);

// Matrix `index` of a projection, at a precision that its product allows. Keep it no longer than
// one call.
class MatmulWeights {
 public:
  MatmulWeights(Context& context, const Projection& projection, int64_t index = 0);

  const Weights& operator*() const { return made_ ? *made_ : *packed_; }
  const sluice_weights* get() const { return (**this).get(); }

 private:
  const Weights* packed_ = nullptr;
  std::optional<Weights> made_;  // borrowed, or a slice of packed weights
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_
