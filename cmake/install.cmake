# Whatever is installed loads with the build tree gone and no variable set. A Highway that Sluice
# carries goes in folders of its own, where it replaces nobody else's.

set(SLUICE_ORIGIN $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

# Puts a shared Highway in `destination`, unless it is the system's own, and has `target` look for
# it at `run_path`.
function(sluice_carry_highway target destination run_path)
  get_target_property(type hwy::hwy TYPE)
  get_target_property(imported hwy::hwy IMPORTED)
  if(NOT type STREQUAL "SHARED_LIBRARY")
    return()
  endif()
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${run_path})
  if(NOT imported)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${SLUICE_ORIGIN})
    return()  # a parent project builds it, and installs it
  endif()
  get_target_property(library hwy::hwy LOCATION)
  cmake_path(GET library PARENT_PATH directory)
  if(SKBUILD)
    # A wheel cannot hold symbolic links, and cannot count on the system.
    install(FILES ${library} DESTINATION ${destination} RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>)
  elseif(NOT directory IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    file(GLOB names ${directory}/libhwy.*)
    install(FILES ${names} DESTINATION ${destination})
  endif()
endfunction()

# The files for find_package and pkg-config. Both find the prefix from their own place.
function(sluice_install_package)
  set(SLUICE_HIGHWAY_FILE "")
  if(TARGET sluice_hwy)
    set(SLUICE_HIGHWAY_FILE ${CMAKE_STATIC_LIBRARY_PREFIX}hwy${CMAKE_STATIC_LIBRARY_SUFFIX})
  elseif(SLUICE_HIGHWAY_INCLUDE)
    get_target_property(library hwy::hwy LOCATION)
    cmake_path(GET library FILENAME SLUICE_HIGHWAY_FILE)
  endif()

  set(SLUICE_STATIC OFF)
  set(static_libraries "")
  if(NOT BUILD_SHARED_LIBS)
    set(SLUICE_STATIC ON)
    # What the C++ compiler links and the C compiler does not.
    set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
    list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES} "")
    foreach(library IN ITEMS sluice::_highway sluice::_openmp ${runtime})
      target_link_libraries(sluice PRIVATE $<INSTALL_INTERFACE:${library}>)
    endforeach()

    set(static_libraries hwy ${OpenMP_CXX_LIB_NAMES} ${runtime})
    if(SLUICE_HAVE_CUDA)
      list(PREPEND static_libraries cudart_static ${CMAKE_DL_LIBS} rt)
    endif()
    list(TRANSFORM static_libraries PREPEND -l)
    if(SLUICE_HAVE_CUDA)
      list(PREPEND static_libraries -L${CUDAToolkit_LIBRARY_DIR})
    endif()
    list(PREPEND static_libraries "-L\${libdir}/sluice")
    if(NOT TARGET sluice_hwy)
      list(APPEND static_libraries "-Wl,-rpath,\${libdir}/sluice")
    endif()
    list(JOIN static_libraries " " static_libraries)
  endif()

  include(CMakePackageConfigHelpers)
  set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/sluice)
  set(made ${PROJECT_BINARY_DIR}/package)
  configure_package_config_file(cmake/sluice-config.cmake.in ${made}/sluice-config.cmake
    INSTALL_DESTINATION ${destination} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
  write_basic_package_version_file(${made}/sluice-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(EXPORT sluice-targets NAMESPACE sluice:: DESTINATION ${destination})
  install(FILES ${made}/sluice-config.cmake ${made}/sluice-config-version.cmake DESTINATION ${destination})

  file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/sluice.pc.in ${made}/sluice.pc @ONLY)
  install(FILES ${made}/sluice.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/sluice)
endfunction()

function(sluice_install_library)
  install(TARGETS sluice EXPORT sluice-targets)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/sluice TYPE INCLUDE)
  sluice_carry_highway(sluice ${CMAKE_INSTALL_LIBDIR}/sluice ${SLUICE_ORIGIN}/sluice)
  # A Highway that Sluice brought is the only one that users of activations-inl.h have.
  if(SLUICE_HIGHWAY_INCLUDE)
    install(DIRECTORY ${SLUICE_HIGHWAY_INCLUDE}/hwy DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/sluice/third_party
            FILES_MATCHING PATTERN "*.h")
  endif()
  if(TARGET sluice_hwy)
    install(TARGETS sluice_hwy DESTINATION ${CMAKE_INSTALL_LIBDIR}/sluice)
  endif()
  if(PROJECT_IS_TOP_LEVEL)  # a parent may link Sluice to targets that no package could name
    sluice_install_package()
  endif()
endfunction()
