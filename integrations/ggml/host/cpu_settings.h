// Reads the settings of a stock CPU backend: its threads, abort callback and use_ref.
//
// ggml has no getters for them, and a program may call the setters directly, out of Sluice's sight.
// But the backend copies them all into the ggml_cplan at the start of each graph plan. So Sluice
// has it plan a graph of one node, and reads that.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_CPU_SETTINGS_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_CPU_SETTINGS_H_

#include "integrations/ggml/host/ggml.h"

namespace sluice::ggml {

struct CpuSettings {
  int threads;    // at least 1: ggml has resolved its default, or the size of its thread pool
  bool has_pool;  // the program has given it a ggml_threadpool
  AbortCallback abort_callback;
  void* abort_data;
  bool use_ref;  // set by ggml's tests, to get a reference result
};

// Sets each setting on a new backend, and reads it back. Throws if ReadCpuSettings does not work.
void CheckCpuSettings();

CpuSettings ReadCpuSettings(Backend* backend);

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_CPU_SETTINGS_H_
