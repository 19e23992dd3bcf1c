// A small graph with made-up operands, which runs on ggml and then on Sluice.
#ifndef SLUICE_INTEGRATIONS_GGML_TRIAL_TINY_GRAPH_H_
#define SLUICE_INTEGRATIONS_GGML_TRIAL_TINY_GRAPH_H_

#include <array>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "integrations/ggml/host/ggml.h"
#include "sluice/sluice.hpp"

namespace sluice::ggml {

// Innermost dimension first.
struct Shape {
  static Shape Of(const Tensor& t) { return {t.ne[0], t.ne[1], t.ne[2], t.ne[3]}; }
  int64_t ne0, ne1 = 1, ne2 = 1, ne3 = 1;
};

class TinyGraph {
 public:
  TinyGraph();

  // Random values of up to about 2, and not 0, in any type that Sluice reads. Floats are multiples
  // of 1/64, with the largest in each 32, so that neither side loses anything when it rounds them.
  Tensor* Values(int32_t type, Shape shape);

  // Random integers below `end`.
  Tensor* Indices(Shape shape, int32_t end, int32_t type = kTypeI32);

  // A node with the type, operation and parameters of `real`. No constructor of ggml's is called,
  // so the two sides read exactly what a real graph would show them.
  Tensor* Like(const Tensor& real, Shape shape, std::initializer_list<Tensor*> sources);

  // `strides` are those of dimensions 1 to 3, in bytes.
  Tensor* View(Tensor* of, Shape shape, std::array<size_t, 3> strides, size_t offset);

  // Whether Sluice takes every node, and gives what ggml does for each of these.
  bool Agrees(std::initializer_list<Tensor*> results);

 private:
  Tensor* New(int32_t type, Shape shape);
  void FillWithBlocks(Tensor& tensor);
  std::vector<float> ValuesOf(const Tensor& t);

  Context context_;
  Owned<Arena> arena_;
  Owned<Buffer> buffer_;  // only says that the tensors are in host memory
  std::vector<std::vector<float>> memory_;
  std::minstd_rand random_;  // NOLINT(cert-msc51-cpp): a trial is the same each time
};

// Replaces a parameter that is not 0. A real value, such as a soft-cap of 50, would barely show in
// a tiny case.
void SetIfUsed(Tensor& node, size_t index, float value);

// A gate like `real`, of these halves. `second` may be null.
Tensor* GluLike(TinyGraph& graph, const Tensor& real, Tensor* first, Tensor* second);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_TRIAL_TINY_GRAPH_H_
