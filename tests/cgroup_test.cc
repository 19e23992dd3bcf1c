// No test can give itself a cgroup, so the quota is read from a made-up file tree.

#include "cpu/threads/cgroup.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace sluice::test {
namespace {

// A file tree as Linux shows it.
class FakeRoot {
 public:
  FakeRoot() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~FakeRoot() { std::filesystem::remove_all(path_); }

  void Write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(path_ + file).parent_path());
    std::ofstream(path_ + file) << text;
  }
  int32_t ThreadsOf(int32_t cores) const { return cpu::WithinCgroupQuota(cores, path_); }

 private:
  std::string path_ = testing::TempDir() + "sluice-XXXXXX";
};

TEST(DefaultThreads, FollowTheTightestCgroupV2Quota) {
  const FakeRoot root;
  EXPECT_EQ(root.ThreadsOf(64), 64);
  root.Write("/proc/self/cgroup", "0::/pod/app\n");
  root.Write("/sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(root.ThreadsOf(64), 64);
  root.Write("/sys/fs/cgroup/pod/cpu.max", "200000 100000\n");
  EXPECT_EQ(root.ThreadsOf(64), 2);
  EXPECT_EQ(root.ThreadsOf(1), 1);
  root.Write("/sys/fs/cgroup/pod/app/cpu.max", "50000 100000\n");
  EXPECT_EQ(root.ThreadsOf(64), 1);
}

TEST(DefaultThreads, FollowACgroupV1QuotaMountedAtTheTop) {
  const FakeRoot root;
  root.Write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/4f2a\n");
  root.Write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(root.ThreadsOf(64), 64);
  root.Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "250000\n");
  EXPECT_EQ(root.ThreadsOf(64), 3);
}

}  // namespace
}  // namespace sluice::test
