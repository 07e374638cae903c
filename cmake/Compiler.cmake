# Language level, flags and the compiler cache.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Options are set with designated initializers that name only what differs from the default.
set(HEADRACE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)

# Without contraction every CPU computes the same bits. Programs get -fPIC too, so that they hold
# no copy of a library's data.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fPIC;-fno-semantic-interposition>")
add_link_options(LINKER:--as-needed)

if(HEADRACE_SANITIZE)
  add_compile_options(
    -fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${HEADRACE_SANITIZE})
endif()

# With paths relative to the checkout, other checkouts and wheel builds share cached objects.
find_program(HEADRACE_CCACHE ccache)
if(HEADRACE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${HEADRACE_CCACHE})
endif()
