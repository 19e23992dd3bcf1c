// The limits that Linux's control groups (cgroups, v1 or v2) put on this process, as a container or
// a systemd unit does. The tightest limit counts, of the process's own group and its ancestors.
//
// The llama.cpp backend compiles cgroup.cc too, so it uses only the standard library.
#ifndef SLUICE_CPU_CGROUP_H_
#define SLUICE_CPU_CGROUP_H_

#include <cstdint>
#include <string>

namespace sluice::cpu {

// In both functions, `root` is put before /proc and /sys.

// `threads`, or the CPU quota in cores, rounded up, if that is less. OpenMP runtimes do not look at
// the quota, and a larger team spends most of each period throttled.
int32_t WithinCgroupQuota(int32_t threads, const std::string& root = "");

// `bytes`, or the memory limit if that is less.
uint64_t WithinCgroupMemory(uint64_t bytes, const std::string& root = "");

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CGROUP_H_
