# sluice_highway: Highway, limited to the targets of SLUICE_TARGETS. Each adds to the build time.

add_library(sluice_highway INTERFACE)
target_link_libraries(sluice_highway INTERFACE hwy::hwy)

set(x86_targets sse2 ssse3 sse4 avx2 avx3 avx3_dl avx3_zen4 avx3_spr avx10_2)
set(arm_targets neon_without_aes neon neon_bf16 sve sve2 sve_256 sve2_128)
set(default_targets sse4 avx2 avx3 avx3_dl avx3_zen4 ${arm_targets})

string(TOLOWER "${SLUICE_TARGETS}" wanted)
string(REGEX REPLACE "[ ,]+" ";" wanted "${wanted}")
if(NOT wanted)
  set(wanted ${default_targets})
endif()

# Where Linux does not say what the CPU runs, and on Arm, `native` is all the default targets.
if("native" IN_LIST wanted)
  set(native ${default_targets})
  if(NOT CMAKE_CROSSCOMPILING)
    set(SLUICE_CPUINFO /proc/cpuinfo CACHE FILEPATH "Describes the CPU for SLUICE_TARGETS=native")
    mark_as_advanced(SLUICE_CPUINFO)
    include(${CMAKE_CURRENT_LIST_DIR}/native_target.cmake)
    sluice_native_targets(native ${SLUICE_CPUINFO})
  endif()
  list(REMOVE_ITEM wanted native)
  list(APPEND wanted ${native} avx2)
endif()

# A CPU that lacks one feature of an AVX-512 target would otherwise fall all the way to sse2.
if(wanted MATCHES "avx3|avx10")
  list(APPEND wanted avx2)
endif()

if(NOT wanted STREQUAL "all")
  set(known ${x86_targets} ${arm_targets})
  foreach(name IN LISTS wanted)
    if(NOT name IN_LIST known)
      list(JOIN known ", " known)
      message(FATAL_ERROR "SLUICE_TARGETS has \"${name}\"; expected \"all\", \"native\" or some of ${known}")
    endif()
  endforeach()
  # Each architecture's baseline is always built, so that every CPU has a backend.
  list(REMOVE_ITEM known ${wanted} sse2 neon_without_aes)
  list(TRANSFORM known TOUPPER)
  list(TRANSFORM known PREPEND "|HWY_")
  list(JOIN known "" disabled)
  target_compile_definitions(sluice_highway INTERFACE "HWY_DISABLED_TARGETS=(0${disabled})")
endif()
