// Schedules linear layers and the FFN: row blocks, scratch and the division of work. Each layer
// runs the WeightFormat of its weights, on the target that they were made for.
#ifndef SLUICE_CPU_LAYERS_H_
#define SLUICE_CPU_LAYERS_H_

#include "backend/backend.h"
#include "backend/buffer.h"
#include "backend/matrix.h"
#include "cpu/team.h"

namespace sluice::cpu {

// The most scratch that RunLayers needs if x and the hidden vectors have at most this shape.
size_t MaxLayerScratch(const Team& team, size_t rows, size_t cols);

// All weights are CpuWeights. `scratch` grows as needed, before anything is written.
void RunLayers(const Team& team, Buffer& scratch, const Ffn& ffn, const Matrix& x,
               const Matrix& out);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_H_
