// The calls that multiply by weights. Each is one parallel region, made of the phases of
// cpu/layers/jobs.h, in scratch that cpu/layers/plan.h lays out. Each layer runs the kernels
// of its weights, on the target that they were made for.
//
// All weights are CpuWeights. `scratch` grows as needed, before anything is written.
#ifndef SLUICE_CPU_LAYERS_H_
#define SLUICE_CPU_LAYERS_H_

#include <cstddef>

#include "backend/backend.h"
#include "backend/buffer.h"
#include "backend/layers.h"
#include "backend/matrix.h"
#include "cpu/targets.h"
#include "cpu/threads/team.h"

namespace sluice::cpu {

// There are from 1 to kMaxGroupLayers layers. Only a single one's output may overlap x.
void RunLinears(const Team& team, Buffer& scratch, const Linear* layers, size_t count,
                const Matrix& x);

// `ffn` has an up layer.
void RunFfn(const Team& team, Buffer& scratch, const Ffn& ffn, const Matrix& x, const Matrix& out);

// `target` narrows the result.
void RunExperts(const Target& target, const Team& team, Buffer& scratch, const Mixture& mixture,
                const Matrix& x, const Matrix& out);

// Head h of each token goes through matrix h / (heads / count). x and out share no byte.
void RunHeads(const Team& team, Buffer& scratch, const Stack& stack, const Heads& x,
              const Heads& out);

// The most scratch that those need, as sluice_context_reserve defines `rows` and `cols`. The first
// is for RunLinears and RunFfn, and the second for RunExperts and RunHeads.
size_t MaxLayerScratch(const Team& team, size_t rows, size_t cols);
size_t MaxExpertScratch(const Team& team, size_t rows, size_t cols);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_LAYERS_H_
