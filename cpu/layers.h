// The stages that multiply by weights. Each is made of the phases of cpu/layers/jobs.h, in scratch
// that cpu/layers/plan.h lays out. Each layer runs the kernels of its weights, on the target that
// they were made for. All weights are CpuWeights.
#ifndef SLUICE_CPU_LAYERS_H_
#define SLUICE_CPU_LAYERS_H_

#include <cstddef>

#include "backend/backend.h"
#include "backend/layers.h"
#include "backend/matrix.h"
#include "cpu/queue.h"

namespace sluice::cpu {

// There are from 1 to kMaxGroupLayers layers. Only a single one's output may overlap x.
void RunLinears(Queue& queue, const Linear* layers, size_t count, const Matrix& x);

// `ffn` has an up layer.
void RunFfn(Queue& queue, const Ffn& ffn, const Matrix& x, const Matrix& out);

void RunExperts(Queue& queue, const Mixture& mixture, const Matrix& x, const Matrix& out);

// Head h of each token goes through matrix h / (heads / count). x and out share no byte.
void RunHeads(Queue& queue, const Stack& stack, const Heads& x, const Heads& out);

// The most that those need, as sluice_context_reserve defines `rows` and `cols`. The first is for
// RunLinears and RunFfn, and the second for RunExperts and RunHeads.
Needs MostLayerNeeds(size_t threads, size_t rows, size_t cols);
Needs MostExpertNeeds(size_t threads, size_t rows, size_t cols);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_H_
