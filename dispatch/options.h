// Reads the caller's *_options, which may come from an older or a newer sluice.h, and checks their
// fields. NULL gives the defaults.
#ifndef SLUICE_DISPATCH_OPTIONS_H_
#define SLUICE_DISPATCH_OPTIONS_H_

#include "backend/backend.h"
#include "sluice/sluice.h"

namespace sluice {

sluice_context_options ReadOptions(const sluice_context_options* options);
sluice_weights_options ReadOptions(const sluice_weights_options* options);
sluice_stack_options ReadOptions(const sluice_stack_options* options);
sluice_attention_options ReadOptions(const sluice_attention_options* options);
sluice_norm_options ReadOptions(const sluice_norm_options* options);
sluice_rope_options ReadOptions(const sluice_rope_options* options);
sluice_delta_options ReadOptions(const sluice_delta_options* options);
sluice_scan_options ReadOptions(const sluice_scan_options* options);
sluice_conv_options ReadOptions(const sluice_conv_options* options);
// These two fill in the defaults.
sluice_angle_options ReadOptions(const sluice_angle_options* options);
sluice_route_options ReadOptions(const sluice_route_options* options);
Gating ReadOptions(const sluice_gate_options* options);
Softmax ReadOptions(const sluice_softmax_options* options);

void CheckSoftcap(float softcap);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_OPTIONS_H_
