include(${PROJECT_SOURCE_DIR}/third_party/googletest.cmake)

# The tests that run on every backend in the list.
add_library(sluice_suite OBJECT
  accuracy_test.cc
  arrangement_test.cc
  attention_promises_test.cc
  attention_refusal_test.cc
  attention_test.cc
  backend_test.cc
  blocks_test.cc
  convert_test.cc
  elementwise_test.cc
  experts_test.cc
  f8_test.cc
  ffn_test.cc
  group_test.cc
  host_test.cc
  interface_test.cc
  linear_test.cc
  norm_test.cc
  range_test.cc
  recording_test.cc
  recurrence_test.cc
  refusal_test.cc
  rope_test.cc
  router_test.cc
  softmax_test.cc
  stack_test.cc
  steps_test.cc
  subnormal_test.cc
  support_test.cc)
if(NOT WIN32)
  target_sources(sluice_suite PRIVATE cgroup_test.cc fork_test.cc)
endif()
sluice_own_target(sluice_suite)
# GoogleTest's headers take longer to compile than most of these files.
set_target_properties(sluice_suite PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)
target_link_libraries(sluice_suite PRIVATE GTest::gtest OpenMP::OpenMP_CXX)

if(SLUICE_TEST_NEWER_DOTS)
  target_include_directories(sluice_core BEFORE PRIVATE newer_dots)
  target_compile_definitions(sluice_suite PRIVATE SLUICE_TEST_NEWER_DOTS)
endif()

function(sluice_test name)
  add_executable(${name} ${ARGN})
  sluice_own_target(${name})
  target_link_libraries(${name} PRIVATE
    sluice_support sluice::sluice GTest::gtest_main OpenMP::OpenMP_CXX)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

sluice_test(sluice_test $<TARGET_OBJECTS:sluice_suite> ${PROJECT_SOURCE_DIR}/cpu/threads/cgroup.cc)
sluice_test(sluice_memory_test memory/allocations.cc memory/scratch_test.cc memory/weights_test.cc)
if(WIN32)  # where a program's operator new does not replace a DLL's
  target_sources(sluice_memory_test PRIVATE ${SLUICE_CPU_OBJECTS} ${PROJECT_SOURCE_DIR}/cuda/absent.cc)
  target_link_libraries(sluice_memory_test PRIVATE sluice_highway)
endif()
if(SLUICE_SANITIZERS)
  target_compile_definitions(sluice_memory_test PRIVATE SLUICE_SANITIZED)
endif()
sluice_test(sluice_pool_test pool_test.cc)
sluice_test(sluice_property_test fuzz/calls.cc fuzz/layer_calls.cc fuzz/step_calls.cc property_test.cc)

# It watches the library's scheduler, which no shared library shows.
add_executable(sluice_sharing_test
  sharing_test.cc ${SLUICE_CPU_OBJECTS} ${PROJECT_SOURCE_DIR}/cuda/absent.cc)
sluice_own_target(sluice_sharing_test)
target_link_libraries(sluice_sharing_test PRIVATE
  sluice_support sluice_highway GTest::gtest_main OpenMP::OpenMP_CXX)
add_test(NAME sluice_sharing_test COMMAND sluice_sharing_test)

# This one tells Highway which CPU to detect, so it must share the library's copy of Highway.
if(SLUICE_X86_64)
  add_executable(sluice_target_test
    target_test.cc ${SLUICE_CPU_OBJECTS} ${PROJECT_SOURCE_DIR}/cuda/absent.cc)
  sluice_own_target(sluice_target_test)
  target_link_libraries(sluice_target_test PRIVATE sluice_highway GTest::gtest_main OpenMP::OpenMP_CXX)
  add_test(NAME sluice_target_test COMMAND sluice_target_test)

  sluice_test(sluice_detection_test detection_test.cc ${PROJECT_SOURCE_DIR}/cpu/detection_x86.cc)
  target_link_libraries(sluice_detection_test PRIVATE sluice_highway)
endif()

# OpenMP may grant fewer threads than a context asks for.
foreach(setting IN ITEMS OMP_DYNAMIC=true OMP_THREAD_LIMIT=1)
  add_test(NAME ${setting} COMMAND sluice_test --gtest_filter=Blocks.MixFreely*:Host.May*)
  set_tests_properties(${setting} PROPERTIES ENVIRONMENT ${setting})
endforeach()

if(SLUICE_SANITIZERS MATCHES fuzzer)
  add_executable(sluice_fuzz fuzz/calls.cc fuzz/layer_calls.cc fuzz/step_calls.cc fuzz/fuzzer.cc)
  sluice_own_target(sluice_fuzz)
  target_link_libraries(sluice_fuzz PRIVATE sluice_support sluice::sluice -fsanitize=fuzzer)
endif()

# Built elsewhere. This tells clang-tidy how.
add_library(sluice_linted OBJECT EXCLUDE_FROM_ALL build/consumer/own_dispatch.cc fuzz/fuzzer.cc)
sluice_own_target(sluice_linted)
target_include_directories(sluice_linted PRIVATE build/consumer)
target_link_libraries(sluice_linted PRIVATE sluice::kernels)

if(SLUICE_HAVE_CUDA)
  sluice_test(sluice_gpu_test
    cuda/blocks_test.cc cuda/device_test.cc cuda/offload_test.cc cuda/streams_test.cc)
  target_link_libraries(sluice_gpu_test PRIVATE CUDA::cudart_static)
  set_tests_properties(sluice_gpu_test PROPERTIES SKIP_REGULAR_EXPRESSION "there is no usable GPU")
endif()
# It stands in for some of the shared library's functions.
if(TARGET ggml-sluice AND TARGET ggml::cpu AND TARGET ggml::registry AND BUILD_SHARED_LIBS)
  add_subdirectory(ggml)
endif()
if(SLUICE_TEST_EMULATOR)
  add_subdirectory(emulator)
endif()
