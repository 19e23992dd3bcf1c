#include "cpu/threads/cgroup.h"

#include <algorithm>
#include <fstream>
#include <locale>
#include <vector>

namespace sluice::cpu {
namespace {

std::ifstream Open(const std::string& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

struct Group {
  std::string directory;
  bool v2;
};

// The process's group for the CPU controller, and all its ancestors. Some directories may not
// exist: a container can see the host's path for its group, while the group itself is mounted at
// the top.
std::vector<Group> CpuGroups(const std::string& root) {
  std::vector<Group> groups;
  // Each line is "id:controllers:path". Under v2 the list of controllers is empty.
  std::ifstream memberships = Open(root + "/proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const bool v2 = controllers.empty();
    if (!v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    std::string mount = root + "/sys/fs/cgroup";
    if (!v2) mount += "/cpu";
    path += '/';
    for (size_t slash = 0; (slash = path.find('/', slash)) != std::string::npos; ++slash) {
      groups.push_back({mount + path.substr(0, slash), v2});
    }
  }
  return groups;
}

}  // namespace

int32_t WithinCgroupQuota(int32_t threads, const std::string& root) {
  for (const Group& group : CpuGroups(root)) {
    // No quota reads as 0 or -1: the file is missing, or says "max" (v2) or -1 (v1).
    int64_t quota = 0;
    int64_t period = 0;
    if (group.v2) {
      Open(group.directory + "/cpu.max") >> quota >> period;
    } else {
      Open(group.directory + "/cpu.cfs_quota_us") >> quota;
      Open(group.directory + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    threads = static_cast<int32_t>(std::min<int64_t>(threads, (quota - 1) / period + 1));
  }
  return threads;
}

}  // namespace sluice::cpu
