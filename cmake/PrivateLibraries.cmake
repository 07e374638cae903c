# Makes private copies of HEADRACE_BUNDLED in lib/headrace, and binds our binaries to them.
# private_libraries.py says why.

cmake_path(GET Python_EXECUTABLE PARENT_PATH python_bin)
find_program(patchelf patchelf HINTS ${python_bin} NO_CACHE)
if(NOT patchelf)
  message(FATAL_ERROR "The build needs patchelf 0.18 or later: pip install 'patchelf>=0.18'")
endif()

set(HEADRACE_PRIVATE_FOLDER ${PROJECT_BINARY_DIR}/lib/headrace)
set(private_plan ${PROJECT_BINARY_DIR}/private_libraries.json)
set(private_script ${PROJECT_SOURCE_DIR}/cmake/private_libraries.py)
set(private_tool ${Python_EXECUTABLE} ${private_script} --patchelf ${patchelf} --plan ${private_plan})

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so
                OUTPUT_VARIABLE cxx_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
add_custom_command(
  OUTPUT ${private_plan}
  COMMAND ${private_tool} copy --runtime ${cxx_runtime} ${HEADRACE_PRIVATE_FOLDER} ${HEADRACE_BUNDLED}
  DEPENDS ${private_script} ${HEADRACE_BUNDLED}
  COMMENT "Making private copies of the shared libraries"
  VERBATIM)
add_custom_target(headrace_private_libraries DEPENDS ${private_plan})

# Binds `target` to the private copies. Further arguments are where it may find libheadrace.so.
function(headrace_use_private_libraries target)
  list(TRANSFORM ARGN APPEND /headrace OUTPUT_VARIABLE private_folders)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${ARGN} ${private_folders})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${private_plan})
  add_dependencies(${target} headrace_private_libraries)
  add_custom_command(TARGET ${target} POST_BUILD
                     COMMAND ${private_tool} bind $<TARGET_FILE:${target}> VERBATIM)
endfunction()
