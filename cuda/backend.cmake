# Gives the target sluice its CUDA backend, or the file that says there is none.

set(SLUICE_CUDA_SOURCES
  cuda/blas.cc
  cuda/caller_stream.cc
  cuda/devices.cc
  cuda/gpu.cc
  cuda/kernels/decode.cu
  cuda/kernels/map.cu
  cuda/kernels/pack.cu
  cuda/kernels/quantize.cu
  cuda/kernels/scale.cu
  cuda/kernels/softmax.cu
  cuda/kernels/stream_blocks_fast.cu
  cuda/kernels/stream_blocks_full.cu
  cuda/kernels/stream_floats.cu
  cuda/kernels/tiles.cu
  cuda/layers.cc
  cuda/runtime.cc
  cuda/staging.cc
  cuda/tensor_map.cc
  cuda/weights.cc)
set(SLUICE_HOPPER_SOURCES cuda/kernels/wgmma.cu)

if(NOT SLUICE_HAVE_CUDA)
  target_sources(sluice PRIVATE cuda/absent.cc)
  return()
endif()

# The runtime is linked statically and cuBLASLt loaded at first use, so that the library loads on a
# machine without CUDA.
target_sources(sluice PRIVATE ${SLUICE_CUDA_SOURCES})
target_link_libraries(sluice PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(sluice PROPERTIES CUDA_RUNTIME_LIBRARY None CUDA_STANDARD 17 LINKER_LANGUAGE CXX)

# wgmma exists on sm_90a alone, so this is built for that and nothing else. At run time it is used
# where it loads.
add_library(sluice_hopper OBJECT ${SLUICE_HOPPER_SOURCES})
sluice_own_target(sluice_hopper)
target_compile_options(sluice_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
set_target_properties(sluice_hopper PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
target_sources(sluice PRIVATE $<TARGET_OBJECTS:sluice_hopper>)

# At every build, because nvcc also takes flags from its environment.
add_custom_target(sluice_ptx_canary
  COMMAND ${CMAKE_COMMAND} "-DNVCC=${CMAKE_CUDA_COMPILER}" "-DHOST=${CMAKE_CUDA_HOST_COMPILER}"
          "-DFLAGS=${CMAKE_CUDA_FLAGS}" -P ${PROJECT_SOURCE_DIR}/cmake/ptx_canary.cmake
  VERBATIM)
add_dependencies(sluice sluice_ptx_canary)
