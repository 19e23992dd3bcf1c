// sluice_convert on the CPU.
#ifndef SLUICE_CPU_CONVERT_H_
#define SLUICE_CPU_CONVERT_H_

#include "backend/matrix.h"
#include "cpu/targets.h"
#include "cpu/threads/team.h"

namespace sluice::cpu {

void Convert(const Target& target, const Team& team, const Matrix& x, const Matrix& out);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CONVERT_H_
