// The CPU backend's entry header: all that the dispatcher sees of it.
#ifndef SLUICE_CPU_CPU_H_
#define SLUICE_CPU_CPU_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "backend/layers.h"

namespace sluice::cpu {

inline constexpr int32_t kMaxThreads = 1024;

// The Highway targets that were built and that this CPU runs, best first. There is at least one.
size_t TargetCount();
const char* TargetName(size_t index);

// Why the target of this lower-case name is not among them, or null if Highway has no such target.
const char* WhyUnavailable(const char* name);

class Cpu : public Backend {
 public:
  virtual int32_t Threads() const = 0;

  // There are from 1 to kMaxGroupLayers layers.
  virtual void RunLinearGroup(const Linear* layers, size_t count, const Matrix& x) = 0;
  virtual void RunExperts(const Mixture& mixture, const Matrix& x, const Matrix& out) = 0;

  // `biases` is empty, or f32 with a row for each matrix. It takes the place of options.bias.
  virtual Stack* CreateStack(const Matrices& matrices, const Matrix& biases,
                             const sluice_weights_options& options) = 0;
  // As sluice_stack_linear.
  virtual void RunHeads(const Stack& stack, const Heads& x, const Heads& out) = 0;
};

// As sluice_weights_slice, for weights that a Cpu made.
std::unique_ptr<Weights> SliceWeights(const Weights& weights, size_t first, size_t outputs,
                                      const float* bias);

void DestroyStack(const Stack* stack);
// Writes one of the original matrices to host memory.
void ReadStack(const Stack& stack, size_t index, const Matrix& out);

std::unique_ptr<Cpu> CreateBackend(size_t target_index, const sluice_context_options& options);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CPU_H_
