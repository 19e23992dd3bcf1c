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

// Matrix `index` of the weight of a MUL_MAT or MUL_MAT_ID, at a precision that the operation
// allows. Keep it no longer than one call.
class MatmulWeights {
 public:
  MatmulWeights(Context& context, const ggml_tensor& matmul, int64_t index = 0);

  const Weights& operator*() const { return borrowed_ ? *borrowed_ : *packed_; }

 private:
  const Weights* packed_ = nullptr;
  std::optional<Weights> borrowed_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_WEIGHTS_H_
