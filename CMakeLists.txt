cmake_minimum_required(VERSION 3.22)
project(sluice VERSION 0.1.0 DESCRIPTION "Activation and feed-forward kernels for LLM inference"
        LANGUAGES C CXX)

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
set(SLUICE_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")
set(SLUICE_TARGETS "" CACHE STRING "Highway targets to build, such as sse2;avx2, or all")

include(cmake/build_policy.cmake)
include(third_party/highway.cmake)
include(cmake/targets.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(sluice
  backend/matrix.cc
  cpu/buffer.cc
  cpu/cgroup.cc
  cpu/cpu.cc
  cpu/elementwise.cc
  cpu/layers.cc
  cpu/simd/formats.cc
  cpu/simd/maps.cc
  cpu/targets.cc
  cpu/team.cc
  cpu/weights.cc
  dispatch/activations.cc
  dispatch/backends.cc
  dispatch/checks.cc
  dispatch/context.cc
  dispatch/dtypes.cc
  dispatch/errors.cc
  dispatch/layers.cc
  dispatch/options.cc)
add_library(sluice::sluice ALIAS sluice)
sluice_own_target(sluice)
target_include_directories(sluice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(sluice PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
target_link_libraries(sluice PRIVATE sluice_highway OpenMP::OpenMP_CXX)
set_target_properties(sluice PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  DEFINE_SYMBOL SLUICE_BUILDING_SHARED
  POSITION_INDEPENDENT_CODE ON
  SOVERSION ${PROJECT_VERSION_MAJOR}
  VERSION ${PROJECT_VERSION}
  VISIBILITY_INLINES_HIDDEN ON)
if(BUILD_SHARED_LIBS AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Hidden visibility does not reach the standard library's templates, nor a static Highway.
  target_link_options(sluice PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
endif()

include(cmake/install.cmake)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(integrations/python)
else()
  sluice_install_library()
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
if(BUILD_TESTING OR SLUICE_BUILD_EXAMPLES OR SLUICE_BUILD_BENCHMARKS)
  add_subdirectory(tests/support)
endif()
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SLUICE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(tools)
endif()
if(SLUICE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
