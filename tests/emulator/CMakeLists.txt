# Test programs made of the library's own objects and its CUDA sources, compiled as C++ against a
# stand-in for CUDA. Nothing here is installed, or part of libsluice.

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "SLUICE_TEST_EMULATOR needs an x86-64 CPU")
endif()

add_library(sluice_emulator SHARED
  blas.cc devices.cc fibers.cc instructions.cc memory.cc streams.cc)
sluice_own_target(sluice_emulator)
target_include_directories(sluice_emulator BEFORE PUBLIC include)
target_link_libraries(sluice_emulator PUBLIC sluice_support ${CMAKE_DL_LIBS})
target_compile_options(sluice_emulator PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
target_compile_options(sluice_emulator PRIVATE -fcf-protection=none)
set_target_properties(sluice_emulator PROPERTIES OUTPUT_NAME cublasLt SUFFIX .so.emulated)

function(sluice_emulated_objects name)
  add_library(${name} OBJECT ${ARGN})
  sluice_own_target(${name})
  target_include_directories(${name} BEFORE PRIVATE include)
  target_link_libraries(${name} PRIVATE sluice_emulator GTest::gtest)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
endfunction()

# A test program with these objects.
function(sluice_emulated_program name)
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
  add_executable(${name} ${objects} ${SLUICE_CPU_OBJECTS} $<TARGET_OBJECTS:sluice_suite>
                 $<TARGET_OBJECTS:emulated_tests> $<TARGET_OBJECTS:emulated_backend>)
  sluice_own_target(${name})
  target_link_libraries(${name} PRIVATE
    sluice_emulator sluice_highway GTest::gtest_main OpenMP::OpenMP_CXX)
endfunction()

# Faults are planted in the two files that are quickest to compile again.
set(softmax ${PROJECT_SOURCE_DIR}/cuda/kernels/softmax.cu)
set(runtime ${PROJECT_SOURCE_DIR}/cuda/runtime.cc)
list(TRANSFORM SLUICE_CUDA_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM SLUICE_HOPPER_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
set_source_files_properties(${SLUICE_HOPPER_SOURCES}
  PROPERTIES COMPILE_DEFINITIONS __CUDA_ARCH_FEAT_SM90_ALL)
list(REMOVE_ITEM SLUICE_CUDA_SOURCES ${softmax} ${runtime})
sluice_emulated_objects(emulated_backend ${SLUICE_CUDA_SOURCES} ${SLUICE_HOPPER_SOURCES})
sluice_emulated_objects(emulated_softmax ${softmax})
sluice_emulated_objects(emulated_runtime ${runtime})
sluice_emulated_objects(emulated_tests dtypes_test.cc runtime_test.cc
  ../cuda/blocks_test.cc ../cuda/device_test.cc ../cuda/offload_test.cc ../cuda/streams_test.cc)
sluice_emulated_objects(emulated_example ${PROJECT_SOURCE_DIR}/examples/fused_kernel.cu)
target_compile_options(emulated_example PRIVATE -include cuda_runtime.h)
target_compile_definitions(emulated_tests PRIVATE SLUICE_EMULATED)

sluice_emulated_program(sluice_emulated_test emulated_softmax emulated_runtime)
# The suite runs on the second device, so that any call made on the wrong one fails.
add_test(NAME emulated.suite COMMAND sluice_emulated_test --gtest_filter=*/cuda_1-*NumberOfThreads*)
add_test(NAME emulated.device COMMAND sluice_emulated_test --gtest_filter=Gpu*:Emulated*)
# Older GPUs take other kernels for the same layers.
set(layers Blocks.*/cuda_1:Linear.*/cuda_1:Ffn.*/cuda_1:GpuBlocks.*:GpuLayers.*-*NumberOfThreads*)
add_test(NAME emulated.turing_without_cublaslt COMMAND sluice_emulated_test --gtest_filter=${layers})
set_tests_properties(emulated.turing_without_cublaslt PROPERTIES
  ENVIRONMENT "SLUICE_CUBLASLT=none;SLUICE_EMULATED_SM=75")
add_test(NAME emulated.ampere COMMAND sluice_emulated_test --gtest_filter=Blocks.*/cuda_1:GpuBlocks.*)
set_tests_properties(emulated.ampere PROPERTIES ENVIRONMENT SLUICE_EMULATED_SM=80)

# Builds `part` with `sound` changed to `faulty` in `file`, and expects the tests of `filter` to
# print `symptom`.
function(sluice_plant name part file sound faulty filter symptom)
  set(tree ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
  file(READ ${PROJECT_SOURCE_DIR}/${file} text)
  string(REPLACE "${sound}" "${faulty}" changed "${text}")
  if(changed STREQUAL text)
    message(FATAL_ERROR "The fault ${name} cannot be planted: ${file} no longer has ${sound}")
  endif()
  file(CONFIGURE OUTPUT ${tree}/${file} CONTENT "${changed}" @ONLY)

  set(source ${${part}})
  if(source STREQUAL ${PROJECT_SOURCE_DIR}/${file})
    set(source ${tree}/${file})
  endif()
  sluice_emulated_objects(planted_${name} ${source})
  target_include_directories(planted_${name} BEFORE PRIVATE ${tree})
  set(parts emulated_softmax emulated_runtime)
  list(TRANSFORM parts REPLACE emulated_${part} planted_${name})
  sluice_emulated_program(sluice_planted_${name} ${parts})
  add_test(NAME planted.${name} COMMAND sluice_planted_${name} --gtest_filter=${filter})
  set_tests_properties(planted.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${symptom}")
endfunction()

set(fails "\\[  FAILED  \\]")
sluice_plant(missing_barrier softmax cuda/kernels/block.cuh
  "__syncthreads();  // all are written" "" Softmax.*/cuda_1 ${fails})
sluice_plant(narrow_index softmax cuda/kernels/access.cuh
  "row * m.stride" "uint32_t(row * m.stride)" GpuIndices.* ${fails})
sluice_plant(unchecked_allocation runtime cuda/runtime.cc
  "Check(error, doing);" "" Emulated.Survives* "${fails}|Sanitizer|runtime error")
if(SLUICE_SANITIZERS MATCHES address)
  sluice_plant(overrun softmax cuda/kernels/access.cuh
    "if (i < count) to[i]" "if (i <= count) to[i]" GpuValues.* heap-buffer-overflow)
endif()
