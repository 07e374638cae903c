# The plug-in for GPUs. It is all that is linked to CUDA, and the engine loads it when asked to.

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Later GPUs compile the second when they load it.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12.5 REQUIRED)
find_path(HEADRACE_NCCL_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
          DOC "The folder of nccl.h" REQUIRED)

add_library(headrace_cuda MODULE ${cuda_plugin_sources} src/embedding/cuda/kernels.cu)
target_compile_features(headrace_cuda PRIVATE cuda_std_20)
target_include_directories(headrace_cuda PRIVATE include src)
target_include_directories(headrace_cuda SYSTEM PRIVATE ${HEADRACE_NCCL_INCLUDE})
target_compile_definitions(headrace_cuda PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
# Without fused multiply-adds, a GPU computes the same bits as a CPU.
target_compile_options(headrace_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:${HEADRACE_WARNINGS}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--ftz=false;--prec-div=true;--prec-sqrt=true>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Werror=all-warnings>")
target_link_libraries(headrace_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
target_link_options(headrace_cuda PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/cuda.map)
set_target_properties(headrace_cuda PROPERTIES CUDA_COMPILER_LAUNCHER "${CMAKE_CXX_COMPILER_LAUNCHER}")
install(TARGETS headrace_cuda LIBRARY DESTINATION lib)

# It holds CUDA's runtime and CCCL. The toolkit has their terms at its root, and PyPI's in each part.
set(toolkit ${CUDAToolkit_BIN_DIR}/..)
file(GLOB terms ${toolkit}/EULA.txt ${toolkit}/LICENSE
                ${toolkit}/dist-info/nvidia_cuda_runtime-*/licenses/* /NGC-DL-CONTAINER-LICENSE)
foreach(file IN LISTS terms)
  list(APPEND HEADRACE_NOTICES cuda ${file})
endforeach()
