// The CPU backend's entry header: all that the dispatcher sees of it.
#ifndef SLUICE_CPU_CPU_H_
#define SLUICE_CPU_CPU_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backend/backend.h"
#include "backend/layers.h"
#include "backend/recurrence.h"
#include "backend/steps.h"

namespace sluice::cpu {

inline constexpr int32_t kMaxThreads = 1024;

// The Highway targets that were built and that this CPU runs, best first. There is at least one.
size_t TargetCount();
const char* TargetName(size_t index);

// Why the target of this lower-case name is not among them, or null if Highway has no such target.
const char* WhyUnavailable(const char* name);

struct Recording;
struct RecordingDeleter {
  void operator()(const Recording* recording) const;
};
using RecordingPtr = std::unique_ptr<Recording, RecordingDeleter>;

// As sluice_recording_phases.
size_t PhasesOf(const Recording& recording);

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

  // No sequence's `out` is empty.
  virtual void Attend(const Attention* sequences, size_t count) = 0;
  virtual void ReserveAttention(size_t heads, size_t size) = 0;

  // As in cpu/convert.h and cpu/rows/steps.h.
  virtual void ConvertRows(const Matrix& x, const RowList& from, const Matrix& out,
                           const RowList& to) = 0;
  virtual void RunNorm(const Norm& norm) = 0;
  virtual void RunAdd(const Matrix& x, const Matrix& y, const Matrix& out) = 0;
  virtual void RunScale(float factor, float cap, const Matrix& x, const Matrix& out) = 0;
  virtual void RunAngles(const sluice_angle_options& options, const int32_t* positions,
                         const Matrix& out) = 0;
  virtual void RunRope(const Rope& rope) = 0;
  virtual void RunRouter(const TopK& router) = 0;
  virtual void RunTasks(size_t count, sluice_task task, void* data) = 0;

  virtual void RunRecurrence(const Recurrence& recurrence) = 0;
  virtual void RunConvolution(const Convolution& convolution) = 0;

  // Between these two, every operation is recorded. The second stops that even if it fails.
  virtual void BeginRecording() = 0;
  virtual RecordingPtr EndRecording(bool wanted) = 0;
  virtual bool IsRecording() const = 0;
  // Only while recording: `object` then lives as long as the recording.
  virtual void Keep(std::shared_ptr<const void> object) = 0;
  virtual void Replay(const Recording& recording) = 0;
};

// As sluice_weights_slice, for weights that a Cpu made.
std::unique_ptr<Weights> SliceWeights(const Weights& weights, size_t first, size_t outputs,
                                      const float* bias);

// Destroys it, if that was its last owner.
void ReleaseStack(const Stack* stack);
// Writes one of the original matrices to host memory.
void ReadStack(const Stack& stack, size_t index, const Matrix& out);

std::unique_ptr<Cpu> CreateBackend(size_t target_index, const sluice_context_options& options);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CPU_H_
