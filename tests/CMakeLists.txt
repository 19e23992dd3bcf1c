include(${PROJECT_SOURCE_DIR}/third_party/googletest.cmake)

function(sluice_test name)
  add_executable(${name} ${ARGN})
  sluice_own_target(${name})
  target_link_libraries(${name} PRIVATE sluice_support GTest::gtest_main OpenMP::OpenMP_CXX)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

sluice_test(sluice_test
  accuracy_test.cc
  backend_test.cc
  elementwise_test.cc
  ffn_test.cc
  host_test.cc
  linear_test.cc
  refusal_test.cc
  support_test.cc
  # No test can give itself a cgroup, so this one function is tested on a made-up file tree.
  ${PROJECT_SOURCE_DIR}/cpu/cgroup.cc)
sluice_test(sluice_memory_test memory_test.cc)
