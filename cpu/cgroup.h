// A container's share of the host's CPUs. OpenMP runtimes do not look at it, and a team larger than
// the quota spends most of each period throttled.
#ifndef SLUICE_CPU_CGROUP_H_
#define SLUICE_CPU_CGROUP_H_

#include <cstdint>
#include <string>

namespace sluice::cpu {

// `threads`, or fewer if the process's cgroup (v1 or v2) or one of its ancestors has a smaller CPU
// quota, rounded up. `root` is put before /proc and /sys.
int32_t WithinCgroupQuota(int32_t threads, const std::string& root = "");

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_CGROUP_H_
