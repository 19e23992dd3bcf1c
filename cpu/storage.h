// Makes CpuWeights, with the memory that they need: a layer, a slice of one, or a stack.
#ifndef SLUICE_CPU_STORAGE_H_
#define SLUICE_CPU_STORAGE_H_

#include <memory>

#include "backend/layers.h"
#include "cpu/targets.h"
#include "cpu/threads/team.h"

namespace sluice::cpu {

// These are Cpu's functions of the same names. cpu/cpu.h declares the others.
std::unique_ptr<Weights> CreateWeights(const Target& target, const Team& team, const Matrix& matrix,
                                       const sluice_weights_options& options);
Stack* CreateStack(const Target& target, const Team& team, const Matrices& matrices,
                   const Matrix& biases, const sluice_weights_options& options);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_STORAGE_H_
