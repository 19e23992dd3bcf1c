// What the C interface's two opaque types are.
#ifndef SLUICE_DISPATCH_CONTEXT_H_
#define SLUICE_DISPATCH_CONTEXT_H_

#include "dispatch/router.h"
#include "sluice/sluice.h"

struct sluice_context : sluice::Router {
  using Router::Router;
};

struct sluice_weights : sluice::PlacedWeights {};

#endif  // SLUICE_DISPATCH_CONTEXT_H_
