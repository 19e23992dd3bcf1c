// Runs products by experts: a whole block as one call, or MUL_MAT_IDs on their own.
//
// Each token has a list of slots, and each slot names an expert. The work here grows with the
// slots, and not with the number of experts that exist.
#ifndef SLUICE_INTEGRATIONS_GGML_RUN_EXPERTS_H_
#define SLUICE_INTEGRATIONS_GGML_RUN_EXPERTS_H_

#include <cstdint>
#include <vector>

#include "integrations/ggml/graph/ffn_pattern.h"
#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Holds the scratch, which is kept from one call to the next.
class ExpertRunner {
 public:
  void RunBlock(Context& context, const FfnPattern& block);

  // MUL_MAT_IDs with the same input and choices. Each expert's tokens are gathered and rounded
  // once.
  void RunProducts(Context& context, const std::vector<const Tensor*>& products);

 private:
  // Sets routes_ from the choices of a MUL_MAT_ID. Throws if one is out of range.
  void ReadChoices(const Tensor& product);

  // The input with one row for each slot of each token.
  sluice_matrix RowPerSlot(const Tensor& x, int64_t slots);

  std::vector<int32_t> routes_;  // [tokens, slots]: an expert, or -1 to skip the slot
  std::vector<int64_t> sorted_routes_;
  std::vector<float> router_weights_, gathered_, results_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_RUN_EXPERTS_H_
