// Runs the operations that claims.h took.
#ifndef SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
#define SLUICE_INTEGRATIONS_GGML_COMPUTE_H_

#include <ggml.h>

#include <cstdint>
#include <map>
#include <vector>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

// The state of one ggml backend instance.
class Runner {
 public:
  // Takes any count that ggml's CPU backend does.
  void SetThreads(int threads);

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
  // By thread count: llama.cpp has one for prompts, and one for generation.
  std::map<int, Context> contexts_;
  // Scratch for MUL_MAT_ID.
  std::vector<Route> routes_;
  std::vector<float> gathered_, results_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
