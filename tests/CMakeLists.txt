include(${PROJECT_SOURCE_DIR}/third_party/googletest.cmake)

# The tests that run on every backend in the list.
add_library(sluice_suite OBJECT
  accuracy_test.cc
  backend_test.cc
  blocks_test.cc
  elementwise_test.cc
  ffn_test.cc
  host_test.cc
  linear_test.cc
  refusal_test.cc
  softmax_test.cc
  support_test.cc)
sluice_own_target(sluice_suite)
target_link_libraries(sluice_suite PRIVATE GTest::gtest OpenMP::OpenMP_CXX)

function(sluice_test name)
  add_executable(${name} ${ARGN})
  sluice_own_target(${name})
  target_link_libraries(${name} PRIVATE
    sluice_support sluice::sluice GTest::gtest_main OpenMP::OpenMP_CXX)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# No test can give itself a cgroup, so that one function is tested on a made-up file tree.
sluice_test(sluice_test $<TARGET_OBJECTS:sluice_suite> ${PROJECT_SOURCE_DIR}/cpu/cgroup.cc)
sluice_test(sluice_memory_test memory_test.cc)

if(SLUICE_HAVE_CUDA)
  sluice_test(sluice_gpu_test cuda/device_test.cc cuda/offload_test.cc)
  target_link_libraries(sluice_gpu_test PRIVATE CUDA::cudart_static)
  set_tests_properties(sluice_gpu_test PROPERTIES SKIP_REGULAR_EXPRESSION "there is no usable GPU")
endif()
if(SLUICE_TEST_EMULATOR)
  add_subdirectory(emulator)
endif()
