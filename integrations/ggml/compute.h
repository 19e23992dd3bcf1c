// Runs the operations that claims.h took, and has what the stand-in shares with that.
#ifndef SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
#define SLUICE_INTEGRATIONS_GGML_COMPUTE_H_

#include <ggml.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <map>
#include <vector>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Returns compute(). ggml is C, so an exception becomes a message and a status.
template <class Compute>
ggml_status ReportingErrors(const Compute& compute) {
  try {
    return compute();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sluice: %s\n", error.what());
    return GGML_STATUS_FAILED;
  }
}

// A context for each thread count: llama.cpp has one count for prompts, and one for generation.
class Contexts {
 public:
  // Takes any count that ggml's CPU backend does.
  Context& WithThreads(int threads);

 private:
  std::map<int, Context> contexts_;
};

// The state of one backend of the device named Sluice.
class Runner {
 public:
  void SetThreads(int threads) { threads_ = threads; }

  void Run(const ggml_cgraph& graph);

 private:
  // `token` goes to `expert`, which is entry `choice` in that token's list of experts.
  struct Route {
    int32_t expert;
    int64_t token;
    int64_t choice;
  };

  void RunMatmulId(Context& context, const ggml_tensor& op);

  int threads_ = GGML_DEFAULT_N_THREADS;
  Contexts contexts_;
  // Scratch for MUL_MAT_ID.
  std::vector<Route> routes_;
  std::vector<float> gathered_, results_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
