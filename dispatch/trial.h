// "auto" does not trust a GPU until it has given known answers.
#ifndef SLUICE_DISPATCH_TRIAL_H_
#define SLUICE_DISPATCH_TRIAL_H_

#include "backend/backend.h"

namespace sluice {

// Runs each kind of kernel on a small input, once for each device in a process, and compares with
// `cpu`. Fails with SLUICE_DEVICE_ERROR if an answer is, or was, wrong.
void RequireTrial(int device, Backend& cpu);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_TRIAL_H_
