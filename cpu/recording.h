// The stages of some calls, kept to be run again as one region.
#ifndef SLUICE_CPU_RECORDING_H_
#define SLUICE_CPU_RECORDING_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "cpu/stage.h"

namespace sluice::cpu {

struct Recording {
  const char* backend;
  size_t threads;  // that the stages were made for
  Needs needs;
  std::vector<const Stage*> stages;
  std::vector<std::shared_ptr<const void>> kept;  // the stages, and all that they refer to
  mutable std::atomic<size_t> meetings{0};        // in the last replay
};

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_RECORDING_H_
