// What the C interface's two opaque types are.
#ifndef SLUICE_DISPATCH_CONTEXT_H_
#define SLUICE_DISPATCH_CONTEXT_H_

#include <vector>

#include "dispatch/router.h"
#include "sluice/sluice.h"

struct sluice_context : sluice::Router {
  using Router::Router;

  std::vector<sluice::Attention> sequences;  // kept from one sluice_attention_group to the next
};

struct sluice_weights : sluice::PlacedWeights {};

#endif  // SLUICE_DISPATCH_CONTEXT_H_
