// The stages of the small steps between a transformer's layers. sluice.h defines each.
#ifndef SLUICE_CPU_ROWS_STEPS_H_
#define SLUICE_CPU_ROWS_STEPS_H_

#include "backend/steps.h"
#include "cpu/queue.h"

namespace sluice::cpu {

void RunNorm(Queue& queue, const Norm& norm);

// `y` has x's rows, or one.
void RunAdd(Queue& queue, const Matrix& x, const Matrix& y, const Matrix& out);
void RunScale(Queue& queue, float factor, float cap, const Matrix& x, const Matrix& out);

// The options have their defaults filled in.
void RunAngles(Queue& queue, const sluice_angle_options& options, const int32_t* positions,
               const Matrix& out);
void RunRope(Queue& queue, const Rope& rope);

void RunRouter(Queue& queue, const TopK& router);

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_ROWS_STEPS_H_
