// The backend list, and the choice of one by name.
#ifndef SLUICE_DISPATCH_BACKENDS_H_
#define SLUICE_DISPATCH_BACKENDS_H_

#include <cstddef>

namespace sluice {

struct Choice {
  size_t cpu_target;  // an index for cpu::TargetName
  bool automatic;
};

// `name` is sluice_context_options::backend.
Choice ChooseBackend(const char* name);

}  // namespace sluice

#endif  // SLUICE_DISPATCH_BACKENDS_H_
