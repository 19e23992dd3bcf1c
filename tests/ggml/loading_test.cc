// What the backend does as ggml loads it, and as a model's weights arrive.

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <iterator>
#include <string>

#include "tests/file_tree.h"
#include "tests/ggml/graph.h"

namespace {
const char* pretended_version = nullptr;
const char* pretended_warning = nullptr;
const char* pretended_root = nullptr;  // of the cgroup files
bool last_context_was_named = false;
}  // namespace

// These four stand before the shared libraries' own, so that a test can be on another machine.

const char* ggml_version() {
  return pretended_version != nullptr ? pretended_version : SLUICE_ORIGINAL(ggml_version)();
}

sluice_status sluice_context_create(const sluice_context_options* options, sluice_context** out) {
  const std::string name = options->backend != nullptr ? options->backend : "";
  last_context_was_named = !name.empty() && name != "auto" && name != "cpu";
  return SLUICE_ORIGINAL(sluice_context_create)(options, out);
}

// As in the library, a backend that was chosen by name has nothing to warn of.
const char* sluice_context_warning(const sluice_context* /*context*/) {
  return last_context_was_named ? nullptr : pretended_warning;
}

// std::ifstream opens files with this.
std::FILE* fopen64(const char* path, const char* mode) {
  using Open = std::FILE* (*)(const char*, const char*);
  const auto open = reinterpret_cast<Open>(dlsym(RTLD_NEXT, "fopen64"));
  const bool redirect = pretended_root != nullptr && std::strstr(path, "cgroup") != nullptr;
  return open(redirect ? (pretended_root + std::string(path)).c_str() : path, mode);
}

namespace sluice::test {
namespace {

TEST(Ggml, PacksOnlyWhatAFileBacks) {
  Graph mapped(Place::kMappedFile);
  EXPECT_NE(mapped.Weight(GGML_TYPE_Q4_0, 256, 64)->extra, nullptr);

  // Releasing these pages would zero them.
  const Values memory(SLUICE_F32, 64, 256);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_dev_buffer_from_host_ptr(SluiceDevice(), memory.Row(0), 65536, 65536));
  ggml_tensor* tensor = ggml_new_tensor_2d(mapped, GGML_TYPE_F32, 256, 64);
  ggml_backend_tensor_alloc(buffer.get(), tensor, memory.Row(0));
  EXPECT_EQ(tensor->extra, nullptr);
  EXPECT_TRUE(memory.Untouched());
}

TEST(Ggml, LeavesInItsFileWhatMemoryCannotHold) {
  const int64_t rows = sysconf(_SC_PHYS_PAGES);
  const int64_t cols = sysconf(_SC_PAGESIZE) / 2;
  const size_t bytes = rows * cols * 2;
  std::FILE* file = std::tmpfile();  // empty: touching the mapping would fault
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, fileno(file), 0);
  std::fclose(file);
  const ggml_backend_buffer_ptr buffer(
      ggml_backend_dev_buffer_from_host_ptr(SluiceDevice(), data, bytes, bytes));
  const Graph graph(Place::kStock);
  ggml_tensor* tensor = ggml_new_tensor_2d(graph, GGML_TYPE_F16, cols, rows);
  ggml_backend_tensor_alloc(buffer.get(), tensor, data);
  EXPECT_EQ(tensor->extra, nullptr);
  munmap(data, bytes);
}

// test_gpu.py has the rest, in llama.cpp.
TEST(Ggml, AddsNoDeviceBesideAGpuButStandsInForTheCpu) {
  InNewProcess([] {
    static ggml_backend_device gpu = *ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    ggml_backend_device_register(&gpu);
    const size_t devices = ggml_backend_dev_count();
    EXPECT_NE(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr);
    EXPECT_EQ(ggml_backend_dev_count(), devices);
    const ggml_backend_ptr stock(ggml_backend_cpu_init());
    const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    EXPECT_NE(cpu->iface.graph_compute, stock->iface.graph_compute);
  });
}

// A file of 1 MiB tensors, mapped as llama.cpp maps a model. It is sparse, so a page is in memory
// only once something has read it.
class MappedModel {
 public:
  static constexpr size_t kTensorBytes = 1 << 20;

  MappedModel(int tensors, bool prefetch) : bytes_(tensors * kTensorBytes) {
    std::FILE* file = std::tmpfile();
    EXPECT_EQ(ftruncate(fileno(file), static_cast<off_t>(bytes_)), 0);
    const int flags = MAP_SHARED | (prefetch ? MAP_POPULATE : 0);
    data_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_READ, flags, fileno(file), 0));
    std::fclose(file);
    buffer_.reset(ggml_backend_dev_buffer_from_host_ptr(SluiceDevice(), data_, bytes_, bytes_));
  }
  MappedModel(const MappedModel&) = delete;
  MappedModel& operator=(const MappedModel&) = delete;
  ~MappedModel() { munmap(data_, bytes_); }

  // Loads the next tensor, and returns whether it was packed. Reading it is fatal, unless allowed.
  bool Load(const char* name, bool may_read) {
    char* at = data_ + kTensorBytes * loaded_++;
    mprotect(at, kTensorBytes, may_read ? PROT_READ : PROT_NONE);
    ggml_tensor* tensor = ggml_new_tensor_3d(graph_, GGML_TYPE_F32, 256, 256, 4);
    ggml_backend_tensor_alloc(buffer_.get(), ggml_set_name(tensor, name), at);
    return tensor->extra != nullptr;
  }

 private:
  size_t bytes_;
  char* data_;
  int loaded_ = 0;
  Graph graph_{Place::kStock};
  ggml_backend_buffer_ptr buffer_;
};

TEST(Ggml, PacksExpertsOnlyIfLlamaCppHasReadThem) {
  InNewProcess([] {
    EXPECT_TRUE(MappedModel(1, true).Load("blk.0.ffn_up_exps.weight", true));
    MappedModel unread(2, false);
    EXPECT_EQ(MessagesOf([&] { EXPECT_FALSE(unread.Load("blk.0.ffn_up_exps.weight", false)); }),
              "sluice: warning: llama.cpp has not read the model into memory, so its experts are "
              "read in place, which is slower");
    EXPECT_TRUE(unread.Load("blk.0.attn_q.weight", true));
  });
}

TEST(Ggml, LeavesTheExpertsOfAModelLargerThanMemoryInItsFiles) {
  InNewProcess([] {
    const FileTree tree;
    tree.Write("/proc/self/cgroup", "0::/\n");
    tree.Write("/sys/fs/cgroup/memory.max", std::to_string(5 << 20) + "\n");
    pretended_root = tree.root().c_str();
    {
      MappedModel first(3, true), second(3, true);
      EXPECT_EQ(MessagesOf([&] { EXPECT_FALSE(first.Load("blk.0.ffn_up_exps.weight", false)); }),
                "sluice: warning: the model is larger than the memory that this process may use, "
                "so its experts are read in place, which is slower");
      EXPECT_TRUE(second.Load("blk.1.attn_q.weight", true));
    }
    EXPECT_TRUE(MappedModel(3, true).Load("blk.0.ffn_up_exps.weight", true));
    pretended_root = nullptr;
  });
}

TEST(Ggml, DeclinesAnotherVersionWithAMessage) {
  pretended_version = "0.0.7";
  testing::internal::CaptureStderr();
  EXPECT_EQ(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("but this is 0.0.7"), std::string::npos);
  pretended_version = nullptr;
}

TEST(Ggml, PassesOnTheLibrarysWarningOnce) {
  for (const char* warning : {"avx3 was not built", static_cast<const char*>(nullptr)}) {
    InNewProcess([&] {
      pretended_warning = warning;
      const std::string ours = MessagesOf([] {
        EXPECT_NE(SluiceDevice(), nullptr);
        EXPECT_NE(ggml_backend_load(SLUICE_GGML_BACKEND), nullptr);
        Graph graph(Place::kMappedFile);
        ggml_tensor* weight = graph.Weight(GGML_TYPE_Q8_0, 256, 20);
        graph.Run(ggml_mul_mat(graph, weight, graph.Input(256, 3)));
      });
      EXPECT_EQ(ours, warning != nullptr ? "sluice: warning: avx3 was not built" : "");
    });
  }
}

// llama.cpp names its thread count only after the model has loaded, and it may be 1.
TEST(Ggml, StartsNoThreadToPack) {
  InNewProcess([] {
    Graph graph(Place::kMappedFile);
    EXPECT_NE(graph.Weight(GGML_TYPE_F32, 1024, 1024)->extra, nullptr);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}), 1);
  });
}

TEST(Ggml, PacksUpToHalfOfItsCgroupsMemory) {
  struct Limit {
    const char* membership;
    const char* file;
  };
  for (const Limit& limit : {
           Limit{"0::/\n", "/memory.max"},
           Limit{"0::/system.slice/llama.service\n", "/system.slice/llama.service/memory.max"},
           Limit{"0::/system.slice/llama.service\n", "/system.slice/memory.high"},
           Limit{"4:memory:/jobs/7\n3:cpu:/\n0::/\n", "/memory/jobs/7/memory.limit_in_bytes"},
           Limit{"4:memory:/docker/4f2a\n", "/memory/memory.limit_in_bytes"},
       }) {
    SCOPED_TRACE(limit.file);
    InNewProcess([&] {
      const FileTree tree;
      tree.Write("/proc/self/cgroup", limit.membership);
      // Looser limits, in each version's way to say "none".
      tree.Write("/sys/fs/cgroup/system.slice/llama.service/memory.max", "max\n");
      tree.Write("/sys/fs/cgroup/memory/jobs/memory.limit_in_bytes", "9223372036854771712\n");
      tree.Write(std::string("/sys/fs/cgroup") + limit.file, std::to_string(3 << 20) + "\n");
      pretended_root = tree.root().c_str();
      Graph graph(Place::kMappedFile);
      EXPECT_NE(graph.Weight(GGML_TYPE_F32, 512, 512)->extra, nullptr);  // 1 MiB
      EXPECT_EQ(graph.Weight(GGML_TYPE_F32, 512, 512)->extra, nullptr);
      pretended_root = nullptr;
    });
  }
}

}  // namespace
}  // namespace sluice::test
