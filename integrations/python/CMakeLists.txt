include(${PROJECT_SOURCE_DIR}/third_party/nanobind.cmake)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS native.cc)
sluice_own_target(_native)
target_link_libraries(_native PRIVATE sluice::sluice)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # PyTorch has a CUDA runtime of its own, which must not be mistaken for ours.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()

install(TARGETS _native LIBRARY DESTINATION sluice)
sluice_carry_highway(_native sluice ${SLUICE_ORIGIN})
