# Gives the target sluice its CUDA backend, or the file that says there is none.

set(SLUICE_CUDA_SOURCES
  cuda/blas.cc
  cuda/devices.cc
  cuda/gpu.cc
  cuda/kernels/map.cu
  cuda/kernels/scale.cu
  cuda/kernels/softmax.cu
  cuda/kernels/stream.cu
  cuda/kernels/tiles.cu
  cuda/layers.cc
  cuda/runtime.cc
  cuda/staging.cc
  cuda/weights.cc)

if(NOT SLUICE_HAVE_CUDA)
  target_sources(sluice PRIVATE cuda/absent.cc)
  return()
endif()

# The runtime is linked statically and cuBLASLt loaded at first use, so that the library loads on a
# machine without CUDA.
target_sources(sluice PRIVATE ${SLUICE_CUDA_SOURCES})
target_link_libraries(sluice PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(sluice PROPERTIES CUDA_RUNTIME_LIBRARY None CUDA_STANDARD 17 LINKER_LANGUAGE CXX)

# At every build, because nvcc also takes flags from its environment.
add_custom_target(sluice_ptx_canary
  COMMAND ${CMAKE_COMMAND} "-DNVCC=${CMAKE_CUDA_COMPILER}" "-DHOST=${CMAKE_CUDA_HOST_COMPILER}"
          "-DFLAGS=${CMAKE_CUDA_FLAGS}" -P ${PROJECT_SOURCE_DIR}/cmake/ptx_canary.cmake
  VERBATIM)
add_dependencies(sluice sluice_ptx_canary)
