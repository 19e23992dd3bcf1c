include(${PROJECT_SOURCE_DIR}/third_party/benchmark.cmake)

add_executable(sluice_bench activations.cc layers.cc limits.cc main.cc report.cc yardsticks.cc)
sluice_own_target(sluice_bench)
target_link_libraries(sluice_bench PRIVATE
  sluice_support sluice::sluice sluice_highway benchmark::benchmark OpenMP::OpenMP_CXX)
