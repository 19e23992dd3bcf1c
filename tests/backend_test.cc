// The backend list, and the choice of a backend and of threads.

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

sluice_status Create(const char* backend, int32_t threads = 0, int32_t offload_mib = 0) {
  sluice_context_options options{};
  options.size = sizeof(options);
  options.backend = backend;
  options.threads = threads;
  options.offload_mib = offload_mib;
  auto* created = reinterpret_cast<sluice_context*>(&options);
  const sluice_status status = sluice_context_create(&options, &created);
  EXPECT_EQ(created == nullptr, status != SLUICE_OK);
  if (status == SLUICE_OK) sluice_context_destroy(created);
  return status;
}

class ChoiceFixture : public OnEveryBackend {
 protected:
  void TearDown() override { SetVariable("SLUICE_BACKEND", nullptr); }
};

SLUICE_SUITE_OF(Choice, ChoiceFixture);
SLUICE_SUITE(Threads);

TEST_P(Choice, IgnoresLetterCase) {
  std::string name = backend();
  std::transform(name.begin(), name.end(), name.begin(), toupper);
  EXPECT_EQ(Context(name).backend(), backend());
}

TEST_P(Choice, TakesItsDefaultFromTheEnvironment) {
  const std::vector<std::string> usable = Backends();
  const std::string best_cpu = *std::find_if_not(usable.begin(), usable.end(), IsGpu);
  SetVariable("SLUICE_BACKEND", backend().c_str());
  EXPECT_EQ(Context().backend(), backend());
  EXPECT_EQ(Context("cpu").backend(), best_cpu);
  EXPECT_EQ(Context("Auto").backend(), best_cpu);
  SetVariable("SLUICE_BACKEND", "");
  EXPECT_EQ(Context().backend(), best_cpu);
  SetVariable("SLUICE_BACKEND", "%s%n");
  EXPECT_TRUE(Refused(Create(nullptr), "SLUICE_BACKEND \"%s%n\" is unknown"));
}

TEST_P(Choice, RefusesAMistypedNameAndListsTheUsableOnes) {
  for (const char* name : {"avx22", "unknown", "cuda:", "cuda:-1", "cpu "}) {
    EXPECT_TRUE(Refused(Create(name), "\"" + std::string(name) + "\" is unknown"));
    EXPECT_TRUE(Refused(Create(name), backend()));
  }
  EXPECT_TRUE(Refused(Create(std::string(5000, 'x').c_str()), backend()));
}

TEST_P(Choice, NeverReplacesABackendThatCannotRun) {
  const std::vector<std::string> usable = Backends();
  for (const char* name :
       {"avx3", "avx3_zen4", "sse4", "neon", "sve2", "cuda:63", "cuda:99999999999"}) {
    if (std::find(usable.begin(), usable.end(), name) != usable.end()) continue;
    EXPECT_TRUE(Refused(Create(name), backend(), SLUICE_UNAVAILABLE)) << name;
  }
}

TEST_P(Choice, GivesAGpuForCudaOrSaysWhyNot) {
  if (IsGpu(Backends().front())) {
    EXPECT_EQ(Context("cuda").backend(), Backends().front());
    return;
  }
  EXPECT_TRUE(Refused(Create("cuda"), backend(), SLUICE_UNAVAILABLE));
  Context automatic("auto", 0, -1);
  const Values x = OneRow({1});
  EXPECT_STREQ(Weights(automatic, x).backend(), automatic.backend());
  sluice_matrix m = x;
  m.memory = SLUICE_CUDA;
  EXPECT_TRUE(Refused(sluice_activate(automatic.get(), 0, &m, &m), "CUDA is unavailable",
                      SLUICE_UNAVAILABLE));
}

TEST_P(Choice, ListsEachBackendOnceAndThenNull) {
  const std::vector<std::string> usable = Backends();
  EXPECT_EQ(std::count(usable.begin(), usable.end(), backend()), 1);
  EXPECT_EQ(sluice_backend_name(usable.size()), nullptr);
  EXPECT_EQ(sluice_backend_name(SIZE_MAX), nullptr);
}

TEST_P(Choice, NamesAnOptionThatIsOutOfRange) {
  EXPECT_TRUE(Refused(Create(backend().c_str(), -1), "threads is -1"));
  EXPECT_TRUE(Refused(Create(backend().c_str(), 1025), "threads is 1025"));
  EXPECT_TRUE(Refused(Create(backend().c_str(), 0, -2), "offload_mib is -2"));
  EXPECT_EQ(Create("auto", 1024, -1), SLUICE_OK);
}

TEST_P(Threads, AreAsManyAsAsked) { EXPECT_EQ(Context(backend(), 5).threads(), 5); }

TEST_P(Threads, FollowOpenMpsSetting) {
  const int before = omp_get_max_threads();
  omp_set_num_threads(1);
  EXPECT_EQ(Context(backend()).threads(), 1);
  omp_set_num_threads(before);
}

}  // namespace
}  // namespace sluice::test
