include(${PROJECT_SOURCE_DIR}/third_party/benchmark.cmake)
include(${PROJECT_SOURCE_DIR}/third_party/peers.cmake)

add_executable(sluice_bench
  activations.cc contest.cc layers.cc limits.cc main.cc onednn.cc report.cc vector_math.cc
  yardsticks.cc)
sluice_own_target(sluice_bench)
target_link_libraries(sluice_bench PRIVATE
  sluice_support sluice::sluice sluice_highway sluice_peers benchmark::benchmark OpenMP::OpenMP_CXX)
