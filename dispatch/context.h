// A context decides which backend runs each call.
#ifndef SLUICE_DISPATCH_CONTEXT_H_
#define SLUICE_DISPATCH_CONTEXT_H_

#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "dispatch/checks.h"
#include "sluice/sluice.h"

struct sluice_context {
  // The backend that serves a call whose matrices are where `matrix` is.
  sluice::Backend& BackendFor(const sluice::Argument& matrix) const;

  // Fails unless this context can run `weights`.
  void CheckServes(const char* name, const sluice::Weights& weights) const;

  bool automatic;
  int32_t threads;
  std::unique_ptr<sluice::Backend> host;
};

#endif  // SLUICE_DISPATCH_CONTEXT_H_
