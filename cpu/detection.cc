#include "cpu/detection.h"

#include <hwy/targets.h>

namespace sluice::cpu {

int64_t DetectTargets() {
  const int64_t targets = hwy::SupportedTargets();
  // That call also overwrote the choice behind HWY_DYNAMIC_DISPATCH, without regard to targets
  // that the host has disabled. Have Highway choose afresh.
  hwy::GetChosenTarget().DeInit();
  return targets;
}

}  // namespace sluice::cpu
