// A temporary folder that stands in for /proc and /sys, since no test can give itself a cgroup.
#ifndef SLUICE_TESTS_FILE_TREE_H_
#define SLUICE_TESTS_FILE_TREE_H_

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace sluice::test {

class FileTree {
 public:
  FileTree() { EXPECT_NE(mkdtemp(root_.data()), nullptr); }
  FileTree(const FileTree&) = delete;
  FileTree& operator=(const FileTree&) = delete;
  ~FileTree() { std::filesystem::remove_all(root_); }

  const std::string& root() const { return root_; }

  // `file` starts with a slash.
  void Write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + file).parent_path());
    std::ofstream(root_ + file) << text;
  }

 private:
  std::string root_ = testing::TempDir() + "sluice-XXXXXX";
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_FILE_TREE_H_
