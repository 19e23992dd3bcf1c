// Runs the operations that claims.h took.
#ifndef SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
#define SLUICE_INTEGRATIONS_GGML_COMPUTE_H_

#include <ggml.h>

#include <cstdint>
#include <map>
#include <vector>

#include "sluice/sluice.hpp"

namespace sluice::ggml {

class Runner {
 public:
  void SetThreads(int threads) { threads_ = threads; }

  void Run(const ggml_cgraph& graph);

 private:
  // One use of an expert: a token, and which of its choices.
  struct Use {
    int32_t expert;
    int64_t token;
    int64_t choice;
  };

  void MultiplyByExperts(Context& context, const ggml_tensor& op);

  int threads_ = GGML_DEFAULT_N_THREADS;
  std::map<int, Context> contexts_;  // llama.cpp has one count for prompts, and one for generating
  std::vector<Use> uses_;
  std::vector<float> gathered_, results_;
};

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_COMPUTE_H_
