cmake_minimum_required(VERSION 3.22)
project(sluice VERSION 0.1.0 DESCRIPTION "Activation and feed-forward kernels for LLM inference"
        LANGUAGES C CXX)

include(cmake/compilers.cmake)
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build libsluice as a shared library" ON)
  option(BUILD_TESTING "Build the tests (needs GoogleTest)" ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
endif()
option(SLUICE_BUILD_BENCHMARKS "Build the benchmarks (needs Google Benchmark)" OFF)
option(SLUICE_BUILD_EXAMPLES "Build the examples, the demo and the sweep" OFF)
option(SLUICE_BUILD_GGML_BACKEND "On Linux and Windows, build the backend for llama.cpp" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_PYTHON "Build and install the Python module instead of the library" OFF)
option(SLUICE_TEST_EMULATOR "Also run the tests on the CUDA sources, emulated on an x86-64 CPU" OFF)
option(SLUICE_TEST_NEWER_DOTS "For tests only: sse2 emulates the VNNI and bf16 kernels" OFF)
set(SLUICE_CUDA AUTO CACHE STRING "Build the CUDA backend: ON, OFF, or AUTO for if there is nvcc")
set(SLUICE_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")
set(SLUICE_TARGETS "" CACHE STRING "Highway targets to build, such as sse2;avx2, all or native")

string(REGEX MATCH "^(x86_64|AMD64)$" SLUICE_X86_64 "${CMAKE_SYSTEM_PROCESSOR}")
# Windows looks for a program's DLLs beside it.
if(WIN32 AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

include(cmake/build_policy.cmake)
include(third_party/highway.cmake)
include(third_party/cuda.cmake)
include(third_party/ggml.cmake)
include(cmake/targets.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# All of the library but its CUDA backend and sluice_runtimes, which other targets replace.
add_library(sluice_core OBJECT
  backend/buffer.cc
  backend/matrix.cc
  backend/system.cc
  cpu/attention.cc
  cpu/attention_tasks.cc
  cpu/convert.cc
  cpu/cpu.cc
  cpu/dot_extension.cc
  cpu/elementwise.cc
  cpu/layers/dense.cc
  cpu/layers/expert_batches.cc
  cpu/layers/experts.cc
  cpu/layers/heads.cc
  cpu/layers/jobs.cc
  cpu/layers/plan.cc
  cpu/layers/tokens.cc
  cpu/prefetch.cc
  cpu/recurrent/stages.cc
  cpu/recurrent/state_pool.cc
  cpu/row_scaling.cc
  cpu/rows/arithmetic.cc
  cpu/rows/norm.cc
  cpu/rows/rope.cc
  cpu/rows/router.cc
  cpu/simd/attention.cc
  cpu/simd/blocks_of_256.cc
  cpu/simd/blocks_of_32.cc
  cpu/simd/float_formats.cc
  cpu/simd/maps.cc
  cpu/simd/recurrence.cc
  cpu/simd/rows.cc
  cpu/simd/scaling.cc
  cpu/simd/softmax.cc
  cpu/softmax.cc
  cpu/stage.cc
  cpu/storage.cc
  cpu/targets.cc
  cpu/threads/cgroup.cc
  cpu/threads/forks.cc
  cpu/threads/lent_pool.cc
  cpu/threads/team.cc
  cpu/threads/worker.cc
  cpu/weights.cc
  dispatch/activations.cc
  dispatch/attention.cc
  dispatch/backends.cc
  dispatch/checks.cc
  dispatch/context.cc
  dispatch/dtypes.cc
  dispatch/errors.cc
  dispatch/heads.cc
  dispatch/layer_checks.cc
  dispatch/layers.cc
  dispatch/options.cc
  dispatch/recordings.cc
  dispatch/recurrences.cc
  dispatch/router.cc
  dispatch/split.cc
  dispatch/stacks.cc
  dispatch/steps.cc
  dispatch/trial.cc
  dispatch/weights.cc)
# Only for the entry points, so that a compiler cache shares the rest between shared and static builds.
set_source_files_properties(
  dispatch/activations.cc dispatch/attention.cc dispatch/backends.cc dispatch/context.cc
  dispatch/dtypes.cc dispatch/errors.cc dispatch/layers.cc dispatch/recordings.cc dispatch/stacks.cc
  dispatch/recurrences.cc dispatch/steps.cc dispatch/weights.cc
  PROPERTIES COMPILE_DEFINITIONS
  "SLUICE_VERSION=\"${PROJECT_VERSION}\";$<$<BOOL:${BUILD_SHARED_LIBS}>:SLUICE_BUILDING_SHARED>")

# Marking the scope of every inlined vector would triple these files' time to compile.
if(SLUICE_SANITIZERS MATCHES address)
  set_source_files_properties(cpu/simd/attention.cc cpu/simd/blocks_of_32.cc
    cpu/simd/blocks_of_256.cc cpu/simd/float_formats.cc cpu/simd/maps.cc cpu/simd/recurrence.cc
    PROPERTIES COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()

# What needs OpenMP's runtime or Highway's.
add_library(sluice_runtimes OBJECT cpu/detection.cc cpu/threads/openmp.cc cpu/threads/openmp_forks.cc)
set(SLUICE_CPU_OBJECTS $<TARGET_OBJECTS:sluice_core> $<TARGET_OBJECTS:sluice_runtimes>)

add_library(sluice ${SLUICE_CPU_OBJECTS})
add_library(sluice::sluice ALIAS sluice)
target_include_directories(sluice INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# With no DEFINE_SYMBOL, a shared and a static build compile the CUDA sources alike.
set_target_properties(sluice PROPERTIES
  DEFINE_SYMBOL "" SOVERSION ${PROJECT_VERSION_MAJOR} VERSION ${PROJECT_VERSION})
include(cuda/backend.cmake)

# For code that includes sluice/activations-inl.h.
add_library(sluice_kernels INTERFACE)
add_library(sluice::kernels ALIAS sluice_kernels)
target_compile_features(sluice_kernels INTERFACE cxx_std_17)
target_include_directories(sluice_kernels INTERFACE include)
target_link_libraries(sluice_kernels INTERFACE hwy::hwy)

foreach(target IN ITEMS sluice_core sluice_runtimes sluice)
  sluice_own_target(${target})
  target_link_libraries(${target} PRIVATE
    $<BUILD_INTERFACE:sluice_highway> $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>)
  set_target_properties(${target} PROPERTIES
    CUDA_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
    VISIBILITY_INLINES_HIDDEN ON)
endforeach()
if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Hidden visibility does not reach the standard library's templates, nor a static Highway.
  target_link_options(sluice PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
elseif(BUILD_SHARED_LIBS AND WIN32)
  # So that a program from another compiler needs none of this one's DLLs but OpenMP's.
  target_link_options(sluice PRIVATE -static)
endif()

include(cmake/install.cmake)

if(SLUICE_BUILD_PYTHON)
  add_subdirectory(integrations/python)
else()
  sluice_install_library()
endif()

if(SLUICE_BUILD_GGML_BACKEND AND CMAKE_SYSTEM_NAME MATCHES "^(Linux|Windows)$")
  add_subdirectory(integrations/ggml)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
if(BUILD_TESTING OR SLUICE_BUILD_EXAMPLES OR SLUICE_BUILD_BENCHMARKS)
  add_subdirectory(tests/support)
endif()
enable_testing()
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
if(SLUICE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(tools)
endif()
if(SLUICE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
