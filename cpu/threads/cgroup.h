// The CPU quota that Linux's control groups (cgroups, v1 or v2) put on this process, as a container
// or a systemd unit does. The tightest quota counts, of the process's own group and its ancestors.
#ifndef SLUICE_CPU_THREADS_CGROUP_H_
#define SLUICE_CPU_THREADS_CGROUP_H_

#include <cstdint>
#include <string>

namespace sluice::cpu {

// `threads`, or the CPU quota in cores, rounded up, if that is less. OpenMP runtimes do not look at
// the quota, and a larger team spends most of each period throttled. `root` is put before /proc and
// /sys.
int32_t WithinCgroupQuota(int32_t threads, const std::string& root = "");

}  // namespace sluice::cpu

#endif  // SLUICE_CPU_THREADS_CGROUP_H_
