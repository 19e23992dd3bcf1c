// Linear layers and the FFN: row blocks, scratch and the division of work. It knows no weight
// format and no instruction set; each layer runs on the target that its weights were made for.
#ifndef SLUICE_CPU_LAYERS_H_
#define SLUICE_CPU_LAYERS_H_

#include "backend/backend.h"
#include "backend/buffer.h"
#include "backend/matrix.h"
#include "cpu/team.h"

namespace sluice::cpu {

// What RunLayers can need, if x and the hidden vectors are no larger than this.
size_t MostLayerScratch(const Team& team, size_t rows, size_t cols);

// All weights are CpuWeights. `scratch` grows as needed, before anything is written.
void RunLayers(const Team& team, Buffer& scratch, const Ffn& ffn, const Matrix& x,
               const Matrix& out);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_H_
