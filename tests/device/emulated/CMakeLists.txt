# Plug-ins that run the GPU's kernels on threads. They need CCCL's headers, and no CUDA.
find_path(HEADRACE_CCCL_INCLUDE thrust/sort.h REQUIRED
          HINTS ${Python_SITELIB}/nvidia/cu13/include/cccl ${CUDAToolkit_INCLUDE_DIRS}
          DOC "The folder of Thrust and libcu++, as in PyPI's nvidia-cuda-cccl")

function(headrace_emulated_plugin name)
  add_library(${name} MODULE kernels.cc nccl.cc runtime.cc)
  # This folder comes first, for its launch.h.
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${name} SYSTEM PRIVATE ${HEADRACE_CCCL_INCLUDE})
  target_compile_definitions(${name} PRIVATE
    HEADRACE_VERSION="${PROJECT_VERSION}" THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
  # A GPU has no other way to load four floats at once.
  target_compile_options(${name} PRIVATE ${HEADRACE_WARNINGS} -fno-strict-aliasing ${ARGN})
  target_link_options(${name} PRIVATE ${ARGN} LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/cuda.map)
  target_link_libraries(${name} PRIVATE headrace)
endfunction()

headrace_emulated_plugin(headrace_emulated_cuda)
if(NOT HEADRACE_SANITIZE)
  headrace_emulated_plugin(headrace_emulated_cuda_tsan -fsanitize=thread -O1 -g1)
endif()
