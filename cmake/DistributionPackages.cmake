# Libraries that come from the Linux distribution. On Debian and Ubuntu, one that is not installed
# is unpacked into the build tree, which needs no root.
#
# Files are found by name, since the CMake files in some packages hold absolute paths.

set(HEADRACE_PACKAGES "")
set(HEADRACE_UNPACKED ${PROJECT_BINARY_DIR}/packages/debian)

# `package` is Debian's name for it, and NAME the project's own.
macro(headrace_declare_package package)
  cmake_parse_arguments(${package} "" "NAME" "HEADERS;LIBRARIES" ${ARGN})
  list(APPEND HEADRACE_PACKAGES ${package})
endmacro()

# Sets <package>_INCLUDE, <package>_FILES and <package>_FOUND. Further arguments steer the search.
function(_headrace_search package)
  list(GET ${package}_HEADERS 0 header)
  find_path(_include ${header} NO_CACHE ${ARGN} PATH_SUFFIXES include)
  set(files "")
  foreach(name IN LISTS ${package}_LIBRARIES)
    find_library(_library_${name} ${name} NO_CACHE ${ARGN}
                 PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE} lib)
    list(APPEND files ${_library_${name}})
  endforeach()
  set(${package}_INCLUDE ${_include} PARENT_SCOPE)
  set(${package}_FILES ${files} PARENT_SCOPE)
  if("${_include};${files}" MATCHES "-NOTFOUND")
    set(${package}_FOUND FALSE PARENT_SCOPE)
  else()
    set(${package}_FOUND TRUE PARENT_SCOPE)
  endif()
endfunction()

# Looks for each declared package, and lists in `missing` those that are nowhere.
macro(_headrace_search_all)
  set(missing "")
  foreach(package IN LISTS HEADRACE_PACKAGES)
    _headrace_search(${package} NO_DEFAULT_PATH PATHS ${HEADRACE_UNPACKED}/usr ${HEADRACE_UNPACKED})
    if(NOT ${package}_FOUND AND NOT HEADRACE_UNPACK_PACKAGES)
      _headrace_search(${package})
    endif()
    if(NOT ${package}_FOUND)
      list(APPEND missing ${package})
    endif()
  endforeach()
endmacro()

# Links a package's headers into the build tree. The compiler then gets the same command line for
# installed and unpacked packages, which lets ccache share their objects, and sees nothing else
# from the package's prefix.
function(_headrace_link_headers package)
  set(links ${PROJECT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${links})
  foreach(header IN LISTS ${package}_HEADERS)
    string(REGEX MATCH "^[^/]+" entry ${header})
    file(CREATE_LINK ${${package}_INCLUDE}/${entry} ${links}/${entry} SYMBOLIC)
  endforeach()
  target_include_directories(package::${package} INTERFACE ${links})
endfunction()

# Defines the target package::<package> for each declared package, or stops.
macro(headrace_find_packages)
  _headrace_search_all()
  find_program(HEADRACE_APT_GET apt-get)
  if(missing AND HEADRACE_APT_GET)
    list(JOIN missing " " names)
    message(STATUS "Unpacking into ${HEADRACE_UNPACKED}: ${names}")
    execute_process(
      COMMAND ${PROJECT_SOURCE_DIR}/cmake/unpack_packages.sh ${HEADRACE_UNPACKED} ${missing})
    _headrace_search_all()
  endif()
  if(missing)
    set(names "")
    foreach(package IN LISTS missing)
      string(APPEND names "  ${${package}_NAME} (${package} on Debian and Ubuntu)\n")
    endforeach()
    message(FATAL_ERROR "These libraries are not installed and could not be fetched:\n${names}"
                        "Install their development packages, or add their prefix to "
                        "CMAKE_PREFIX_PATH, and build again.")
  endif()
  foreach(package IN LISTS HEADRACE_PACKAGES)
    add_library(package::${package} INTERFACE IMPORTED)
    _headrace_link_headers(${package})
    target_link_libraries(package::${package} INTERFACE ${${package}_FILES})
  endforeach()
endmacro()

# Appends the licence files that came with a package to HEADRACE_NOTICES.
function(headrace_package_notices package)
  set(name ${${package}_NAME})
  file(REAL_PATH ${${package}_INCLUDE}/.. prefix)
  file(GLOB notices ${prefix}/share/doc/${package}/copyright ${prefix}/share/licenses/${name}*/*)
  if(NOT notices)
    message(WARNING "${prefix}/share has no licence file for ${name}. Add one to this build "
                    "before you distribute it.")
  endif()
  foreach(notice IN LISTS notices)
    file(REAL_PATH ${notice} notice)
    list(APPEND HEADRACE_NOTICES ${name} ${notice})
    # Debian's notices point to a shared copy of the common licences instead of quoting them.
    file(READ ${notice} text)
    string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" texts "${text}")
    foreach(common IN LISTS texts)
      if(EXISTS ${common} AND NOT IS_SYMLINK ${common})
        list(APPEND HEADRACE_NOTICES ${name} ${common})
      endif()
    endforeach()
  endforeach()
  set(HEADRACE_NOTICES ${HEADRACE_NOTICES} PARENT_SCOPE)
endfunction()
