# Refuses a compiler that docs/building.md does not name. The kernels use GNU's attributes and inline
# assembly.

function(_sluice_check_compiler)
  set(id ${CMAKE_CXX_COMPILER_ID})
  if(WIN32)
    set(oldest_Clang 14)
    if(NOT MINGW OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
      unset(oldest_Clang)
    endif()
    string(CONCAT way_out
      "On Windows it needs Clang 14 or later, for 64-bit MinGW-w64. Install MSYS2, and in its CLANG64 "
      "shell run: pacman -S git mingw-w64-clang-x86_64-{clang,cmake,llvm-openmp,ninja}\n"
      "Then configure a new build folder in that shell. Programs from any compiler can use the DLLs.")
  else()
    set(oldest_GNU 11)
    set(oldest_Clang 14)
    set(oldest_AppleClang 15)
    string(CONCAT way_out
      "It needs GCC 11, Clang 14 or Apple Clang 15, or a later version. Install one, and name it for "
      "a new build folder, as in: CC=gcc-12 CXX=g++-12 cmake -S . -B build")
  endif()
  if(NOT DEFINED oldest_${id} OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${oldest_${id}}")
    message(FATAL_ERROR "Sluice does not support this compiler: ${id} "
                        "${CMAKE_CXX_COMPILER_VERSION}, at ${CMAKE_CXX_COMPILER}.\n${way_out}")
  endif()
endfunction()

_sluice_check_compiler()
