# A toolchain file for 64-bit Windows, with Debian's clang and g++-mingw-w64-x86-64-posix.
# OpenMP_ROOT is a prefix with LLVM's OpenMP for Windows, such as Library in conda-forge's llvm-openmp.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER clang CACHE STRING "")
set(CMAKE_CXX_COMPILER clang++ CACHE STRING "")
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# Clang 14 does not look in Debian's folder for the runtime.
execute_process(COMMAND x86_64-w64-mingw32-g++-posix -print-libgcc-file-name
  OUTPUT_VARIABLE runtime COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET runtime PARENT_PATH runtime)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES
  ${runtime}/include/c++ ${runtime}/include/c++/x86_64-w64-mingw32)
# MinGW's GCC defines this, and Clang 14 does not. Without it, a debug build defines an operator twice.
set(CMAKE_CXX_FLAGS_INIT -D__GXX_TYPEINFO_EQUALITY_INLINE=0)
# The linker is GNU's, which warns harmlessly of duplicate sections. lld drops the unwind tables of
# this libstdc++'s templates, so an exception that passed through one would crash.
foreach(kind IN ITEMS EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static -pthread -L${runtime}")
endforeach()

foreach(language IN ITEMS C CXX)
  set(CMAKE_${language}_COMPILER_TARGET x86_64-w64-mingw32)
  set(OpenMP_${language}_FLAGS -fopenmp CACHE STRING "")
  set(OpenMP_${language}_LIB_NAMES omp CACHE STRING "")
  set(OpenMP_${language}_INCLUDE_DIR ${OpenMP_ROOT}/include CACHE PATH "")
endforeach()
set(OpenMP_omp_LIBRARY ${OpenMP_ROOT}/lib/libomp.lib CACHE FILEPATH "")
