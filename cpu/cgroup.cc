#include "cpu/cgroup.h"

#include <algorithm>
#include <fstream>
#include <locale>

namespace sluice::cpu {
namespace {

std::ifstream Open(const std::string& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

// No quota reads as 0 or -1: the file is missing, or says "max" (v2) or -1 (v1).
int32_t WithinQuota(int32_t threads, const std::string& directory, bool v2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (v2) {
    Open(directory + "/cpu.max") >> quota >> period;
  } else {
    Open(directory + "/cpu.cfs_quota_us") >> quota;
    Open(directory + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return threads;
  return static_cast<int32_t>(std::min<int64_t>(threads, (quota - 1) / period + 1));
}

}  // namespace

int32_t WithinCgroupQuota(int32_t threads, const std::string& root) {
  // Each line is "id:controllers:path". Under v2 there are no controllers.
  std::ifstream memberships = Open(root + "/proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    const bool v2 = controllers.empty();
    if (!v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see the host's path, with its own group mounted at the top.
    path += '/';
    for (size_t slash = 0; (slash = path.find('/', slash)) != std::string::npos; ++slash) {
      threads = WithinQuota(threads, mount + path.substr(0, slash), v2);
    }
  }
  return threads;
}

}  // namespace sluice::cpu
