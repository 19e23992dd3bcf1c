# Whatever is installed loads with the build tree gone and no variable set.

# Puts a shared Highway in `destination`, where `target` will be and will look for it, unless it is
# the system's own.
function(sluice_install_highway_beside target destination)
  get_target_property(type hwy::hwy TYPE)
  get_target_property(imported hwy::hwy IMPORTED)
  if(NOT type STREQUAL "SHARED_LIBRARY")
    return()
  endif()
  if(APPLE)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH @loader_path)
  else()
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  endif()
  if(NOT imported)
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

function(sluice_install_library)
  install(TARGETS sluice)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/sluice TYPE INCLUDE)
  sluice_install_highway_beside(sluice ${CMAKE_INSTALL_LIBDIR})
  # A Highway that Sluice brought is the only one that users of activations-inl.h have.
  if(SLUICE_HIGHWAY_INCLUDE)
    install(DIRECTORY ${SLUICE_HIGHWAY_INCLUDE}/hwy TYPE INCLUDE FILES_MATCHING PATTERN "*.h")
  endif()
  if(TARGET sluice_hwy)
    install(TARGETS sluice_hwy)
  endif()
endfunction()
