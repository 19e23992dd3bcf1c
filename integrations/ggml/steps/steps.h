// The small steps between products: every operation that Sluice takes besides those and attention.
// They are taken so that a token needs no hand-back to ggml.
#ifndef SLUICE_INTEGRATIONS_GGML_STEPS_STEPS_H_
#define SLUICE_INTEGRATIONS_GGML_STEPS_STEPS_H_

#include <cstddef>

#include "integrations/ggml/host/ops.h"
#include "integrations/ggml/run/recorder.h"
#include "integrations/ggml/trial/tiny_graph.h"

namespace sluice::ggml {

// A node, and what it may be fused with.
struct Site {
  const Tensor& node() const { return *graph.nodes[index]; }

  // Whether only one node reads that one, and nobody else can. The result of a node that works in
  // place can be read by another name.
  bool IsPrivate(const Tensor& t) const;

  // The node after `last`, if it is `op` of that one, and is all that reads it. Otherwise null.
  const Tensor* Follower(int last, Op op) const;

  const Graph& graph;
  int index;
  int limit;  // nodes from here on may not be fused
};

struct StepKind {
  // How many of `src` and of `op_params` it knows. A node with more is left to ggml.
  size_t sources;
  size_t parameters;
  // How many of the first parameters choose among forms, each of which gets a trial. Of the others,
  // a form says only which are 0.
  size_t choosing;
  bool (*accepts)(const Tensor& node);
  // Returns how many nodes it has covered.
  int (*record)(Recorder& recorder, const Site& site);
  // A small node of the same form.
  Tensor* (*shrink)(TinyGraph& graph, const Tensor& real);
};

// Null if Sluice has no such step.
const StepKind* KindOfStep(const Tensor& node);

// One for each file here. Each is null for another file's operation.
const StepKind* KindOfArithmetic(Op op);
const StepKind* KindOfMove(Op op);
const StepKind* KindOfRowFunction(Op op);
const StepKind* KindOfPlainUnary(const Tensor& unary);
const StepKind* KindOfRecurrence(const Tensor& node);
extern const StepKind kCastStep;
extern const StepKind kConvolutionStep;
extern const StepKind kRopeStep;
extern const StepKind kHadamardStep;

// Records an ADD together with the norm after it, if it can. Returns how many nodes that covered,
// or 0.
int RecordResidualNorm(Recorder& recorder, const Site& site);

// Records a copy of a list of rows, as the library takes them, and returns `dense`. One that ggml
// would refuse becomes one that the library does.
const int32_t* CopyIndicesTo(int32_t* dense, Recorder& recorder, const Tensor& given);

// Records a CONCAT together with the convolution and the store that read it, if it can.
bool RecordJoinedConvolution(Recorder& recorder, const Site& site);

// Whether a GET_ROWS need not run: nothing reads it, or a recurrence will read its table instead.
bool DeferGatherOfStates(Recorder& recorder, const Site& site);

// Whether it is f32, with its values next to one another in each row.
inline bool HasFloatRows(const Tensor& t) {
  return t.type == SLUICE_F32 && (t.nb[0] == sizeof(float) || t.ne[0] == 1);
}

// A node and its first source are both such.
inline bool MapsFloatRows(const Tensor& node) {
  return HasFloatRows(node) && HasFloatRows(*node.src[0]);
}

// For an operation whose result has the shape of its one source.
Tensor* ShrinkMap(TinyGraph& graph, const Tensor& real);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_STEPS_STEPS_H_
