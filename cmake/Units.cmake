# Replaces the sources in `list` with fewer that compile sooner. units.py says how.
function(headrace_group_sources list)
  set(script ${PROJECT_SOURCE_DIR}/cmake/units.py)
  execute_process(COMMAND ${Python_EXECUTABLE} ${script} ${PROJECT_BINARY_DIR}/units ${${list}}
                  OUTPUT_VARIABLE units COMMAND_ERROR_IS_FATAL ANY)
  # An edit may bring a name that another file of its unit has.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script} ${${list}})
  # GCC takes an included source for a header.
  set_source_files_properties(${units} PROPERTIES COMPILE_OPTIONS
                              $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  set(${list} ${units} PARENT_SCOPE)
endfunction()
