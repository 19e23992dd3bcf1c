# The build policy of docs/numerics.md: -O3 last, no contraction, and no flag that changes values.

# -Ofast, -ffast-math, their value-changing parts, and the same in Clang, MSVC and nvcc.
set_property(GLOBAL PROPERTY SLUICE_REFUSED_FLAGS
  -Ofast --optimize=fast -ffast-math --fast-math
  -funsafe-math-optimizations -fassociative-math -freciprocal-math
  -ffinite-math-only -fno-honor-nans -fno-honor-infinities -fno-signed-zeros
  -fapprox-func -fcx-limited-range -ffp-model=fast -ffp-model=aggressive
  -mdaz-ftz -fdenormal-fp-math=preserve-sign -fdenormal-fp-math=positive-zero
  /fp:fast -fp:fast
  --use_fast_math -use_fast_math --ftz=true -ftz=true
  --prec-div=false -prec-div=false --prec-sqrt=false -prec-sqrt=false)

# Stops the configure step if `flags`, which come from `source`, hold a refused flag as a whole
# word: on a command line, in a list, in a generator expression or after -Xcompiler=.
function(_sluice_refuse source flags)
  get_property(refused GLOBAL PROPERTY SLUICE_REFUSED_FLAGS)
  string(REGEX REPLACE "(-ftz|-prec-div|-prec-sqrt)[ ;]+" "\\1=" flags "${flags}")
  foreach(flag IN LISTS refused)
    if(" ${flags} " MATCHES "[ \t\n;:,=\"']${flag}[ \t\n;,>\"']")
      message(FATAL_ERROR
        "Sluice refuses ${flag}, which comes from ${source}.\n"
        "Such flags delete NaN checks and reorder range reductions, and at link time can switch "
        "the whole process to flush-to-zero. Remove it, or apply it to your own targets only. "
        "Sluice builds at -O3.")
    endif()
  endforeach()
endfunction()

# The variables that CMake puts on every command line in the current directory.
function(_sluice_check_variables)
  foreach(pair IN ITEMS C:CFLAGS CXX:CXXFLAGS CUDA:CUDAFLAGS
                        EXE_LINKER:LDFLAGS SHARED_LINKER:LDFLAGS MODULE_LINKER:LDFLAGS)
    string(REPLACE ":" ";" pair ${pair})
    list(GET pair 0 tool)
    list(GET pair 1 environment)
    _sluice_refuse("the environment variable ${environment}" "$ENV{${environment}}")
    set(variables CMAKE_${tool}_FLAGS CMAKE_${tool}_COMPILER_ARG1 CMAKE_${tool}_STANDARD_LIBRARIES)
    foreach(config IN LISTS CMAKE_BUILD_TYPE CMAKE_CONFIGURATION_TYPES)
      string(TOUPPER ${config} config)
      list(APPEND variables CMAKE_${tool}_FLAGS_${config})
    endforeach()
    foreach(variable IN LISTS variables)
      set(source "the variable ${variable}")
      if(DEFINED CACHE{${variable}} AND "${${variable}}" STREQUAL "$CACHE{${variable}}")
        set(source "the cache variable ${variable}, which stays set until you change it with -D")
      endif()
      _sluice_refuse("${source}" "${${variable}}")
    endforeach()
  endforeach()
  foreach(environment IN ITEMS NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS)
    _sluice_refuse("the environment variable ${environment}" "$ENV{${environment}}")
  endforeach()

  # Flags given to add_definitions() can be read only under a policy that CMake 4 has dropped.
  # There, sluice/strict_math.h stops the compiler instead.
  if(NOT PROJECT_IS_TOP_LEVEL AND CMAKE_VERSION VERSION_LESS 4)
    set(CMAKE_WARN_DEPRECATED OFF)
    cmake_policy(PUSH)
    cmake_policy(SET CMP0059 OLD)
    get_directory_property(definitions DEFINITIONS)
    cmake_policy(POP)
    _sluice_refuse("a parent project's add_definitions" "${definitions}")
  endif()
endfunction()

# What a parent project has put on Sluice's targets, before or after add_subdirectory, directly or
# through the libraries that it links them to.
function(_sluice_check_targets)
  get_property(own GLOBAL PROPERTY SLUICE_OWN_TARGETS)
  set(pending ${own})
  set(seen "")
  while(pending)
    list(POP_FRONT pending target)
    if(NOT TARGET "${target}" OR target IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${target})
    set(properties INTERFACE_COMPILE_OPTIONS INTERFACE_LINK_OPTIONS INTERFACE_LINK_LIBRARIES)
    if(target IN_LIST own)
      set(properties COMPILE_OPTIONS COMPILE_FLAGS LINK_OPTIONS LINK_FLAGS LINK_LIBRARIES)
    endif()
    foreach(property IN LISTS properties)
      get_property(value TARGET ${target} PROPERTY ${property})
      _sluice_refuse("a parent project, through ${property} of the target ${target}" "${value}")
      if(property MATCHES "LINK_LIBRARIES$")
        list(TRANSFORM value REPLACE "^\\$<BUILD_INTERFACE:(.*)>$" "\\1")
        list(APPEND pending ${value})
      endif()
    endforeach()
  endwhile()

  # The options of the last library linked come last, and a SHELL: group is never taken for a repeat.
  add_library(sluice_policy INTERFACE IMPORTED GLOBAL)
  set(last "$<$<COMPILE_LANGUAGE:C,CXX>:-ffp-contract=off> $<$<NOT:$<CONFIG:Debug>>:-O3>")
  set_property(TARGET sluice_policy PROPERTY INTERFACE_COMPILE_OPTIONS "SHELL:${last}")
  set_property(TARGET ${own} APPEND PROPERTY LINK_LIBRARIES sluice_policy)
endfunction()

# Puts one of Sluice's own targets under the policy, with the project's warnings and sanitizers.
function(sluice_own_target target)
  set_property(GLOBAL APPEND PROPERTY SLUICE_OWN_TARGETS ${target})
  target_compile_features(${target} PRIVATE cxx_std_17)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_include_directories(${target} PRIVATE ${sluice_SOURCE_DIR} ${sluice_SOURCE_DIR}/include)
  set(options -Wall -Wextra -Wshadow)
  # Without a frame pointer, newer Clangs spill AVX registers to unaligned slots, which costs the int8
  # tiles a third of their speed.
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang AND SLUICE_X86_64)
    list(APPEND options -fno-omit-frame-pointer)
  endif()
  if(SLUICE_SANITIZERS)
    list(APPEND options -fsanitize=${SLUICE_SANITIZERS} -fno-sanitize-recover=all -g1)
    target_link_options(${target} PRIVATE -fsanitize=${SLUICE_SANITIZERS})
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${options}>")
endfunction()

_sluice_check_variables()
cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL _sluice_check_targets)
